"""A right loop that awaits all of a reply's calls at once, and sends each result in an envelope."""

import asyncio
import json

from openai import AsyncOpenAI

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather.", "parameters": CITY}}]


async def get_weather(city: str) -> list[dict[str, int]]:
    return [{"degrees": {"Oslo": -3, "Rome": 19, "Lima": 24}[city]}, {"degrees": len(city)}]


FUNCTIONS = {"get_weather": get_weather}


async def run(call):
    try:
        given = json.loads(call.function.arguments)
        known = {name: given[name] for name in given if name in CITY["properties"]}  # unfiltered: known = given
        return {"ok": True, "data": await FUNCTIONS[call.function.name](**known)}
    except Exception as error:  # uncaught: except ImportError as error:
        return {"ok": False, "reason": repr(error)}


async def answer(question):
    messages = [{"role": "user", "content": question}]
    async with AsyncOpenAI() as client:
        for _ in range(8):
            reply = await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
            said = reply.choices[0].message
            if not said.tool_calls:
                return said.content
            messages.append(said.model_dump(exclude_none=True))
            calls = said.tool_calls  # dropped: calls = said.tool_calls[:1]
            results = await asyncio.gather(*[run(call) for call in calls])
            for place in range(len(calls)):
                call_id = calls[place].id  # same_id: call_id = calls[0].id
                messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(results[place])})
    return "Too many rounds."


if __name__ == "__main__":
    print(asyncio.run(answer("How warm is it?")))
