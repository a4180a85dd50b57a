"""A right loop that joins a stream's chunks by hand, and sends its results as text."""

import json

from openai import OpenAI

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "查询天气。", "parameters": CITY}}]


def get_weather(city):
    return json.dumps({"气温": {"Oslo": -3, "Rome": 19, "Lima": 24}[city]}, ensure_ascii=False)


FUNCTIONS = {"get_weather": get_weather}


def run(call):
    try:
        given = json.loads(call["function"]["arguments"])
        known = {name: given[name] for name in given if name in CITY["properties"]}  # unfiltered: known = given
        return FUNCTIONS[call["function"]["name"]](**known)
    except Exception as error:  # uncaught: except ImportError as error:
        return f"{type(error).__name__}: {error}"


def answer(question):
    client, messages = OpenAI(), [{"role": "user", "content": question}]
    for _ in range(8):
        text, calls = "", []
        for chunk in client.chat.completions.create(model="m", messages=messages, tools=TOOLS, stream=True):
            delta = chunk.choices[0].delta
            text += delta.content or ""
            for part in delta.tool_calls or []:
                place = part.index
                if place == len(calls):
                    function = {"name": part.function.name, "arguments": ""}
                    calls.append({"id": part.id, "type": "function", "function": function})
                calls[place]["function"]["arguments"] += part.function.arguments or ""
        if not calls:
            return text
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for call in calls:  # dropped: for call in calls[:1]:
            call_id = call["id"]  # same_id: call_id = calls[0]["id"]
            messages.append({"role": "tool", "tool_call_id": call_id, "content": run(call)})
    return "Too many rounds."


if __name__ == "__main__":
    print(answer("How warm is it?"))
