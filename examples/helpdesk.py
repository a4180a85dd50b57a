"""The demo's help desk without its bugs, for a real endpoint.

export OPENAI_API_KEY=...
export OPENAI_BASE_URL=https://api.deepseek.com/v1    # any compatible provider; leave it unset for OpenAI
python examples/helpdesk.py deepseek-chat "成都现在天气怎么样？" "Is COAT-1 in stock?"
calltape ui
"""

import json
import sys
from typing import Any

from openai import OpenAI

from calltape import tracer

tracer.init()
client = OpenAI()


@tracer.tool
def get_weather(city: str) -> dict[str, Any]:
    return {"city": city, "degrees": 21, "sky": "clear"}


@tracer.tool
def check_stock(sku: str) -> dict[str, Any]:
    return {"sku": sku, "units": 3 if sku == "COAT-1" else 0}


@tracer.tool
def send_email(to: str, body: str) -> dict[str, Any]:
    """Only pretends to."""
    return {"queued": True, "to": to}


def define(name: str, description: str, **about: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string", "description": text} for parameter, text in about.items()}
    parameters = {"type": "object", "properties": properties, "required": list(about), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


FUNCTIONS: dict[str, Any] = {"get_weather": get_weather, "check_stock": check_stock, "send_email": send_email}
TOOLS: list[Any] = [
    define("get_weather", "Use when asked about the weather now. 询问当前天气时使用。", city="The city's name."),
    define("check_stock", "Use when asked whether a product is in stock. 询问库存时使用。", sku="Such as COAT-1."),
    define("send_email", "Use when asked to send an email. 要求发邮件时使用。", to="The address.", body="The text."),
]


@tracer.loop
def answer(model: str, question: str) -> str | None:
    messages: list[Any] = [{"role": "user", "content": question}]
    for _ in range(8):
        reply = client.chat.completions.create(model=model, messages=messages, tools=TOOLS).choices[0].message
        calls: list[Any] = reply.tool_calls or []
        if not calls:
            return reply.content
        messages.append(reply)
        for call in calls:
            try:
                result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            except Exception as error:  # the model can often mend its own call
                result = {"error": f"{type(error).__name__}: {error}"}
            content = json.dumps(result, ensure_ascii=False)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return "Sorry, I could not finish."


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: helpdesk.py MODEL QUESTION...")
    for text in sys.argv[2:]:
        print(answer(sys.argv[1], text))
