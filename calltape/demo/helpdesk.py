"""A small help desk. Three lines are marked BUG: fix one, then run `calltape replay --all` to see what that fixed."""

import json
import sys
from collections.abc import Callable
from typing import Any

from openai import OpenAI

from calltape import tracer

MODEL = "scripted"
SYSTEM = "You are a shop's help desk. Use the tools for facts and actions. Answer in the customer's language."
STOCK = {"COAT-1": 3, "BOOT-7": 0, "HAT-2": 41}
WITHOUT_STATION = {"Svalbard"}


def get_weather(city: str, units: str = "metric") -> dict[str, Any] | None:
    if city in WITHOUT_STATION:
        return None
    return {"city": city, "degrees": 70 if units == "imperial" else 21, "sky": "clear"}


def check_stock(sku: str) -> dict[str, Any]:
    if sku not in STOCK:
        raise LookupError(f"no product has the SKU {sku}")
    return {"sku": sku, "units": STOCK[sku]}


def send_email(to: str, body: str) -> dict[str, Any]:
    """Only pretends to."""
    return {"queued": True, "to": to}


def define(name: str, description: str, required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TEXT = {"type": "string"}
UNITS = {"type": "string", "enum": ["metric", "imperial"]}
TOOLS: list[Any] = [
    define("get_weather", "Current weather in a city. 查询城市现在的天气和气温。", ["city"], city=TEXT, units=UNITS),
    define("check_stock", "Units of a product in stock. 查询商品库存。", ["sku"], sku=TEXT),
    define("send_email", "Send an email. 发送邮件。", ["to", "body"], to=TEXT, body=TEXT),
]
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "get_weather": get_weather,
    "check_stock": check_stock,
    "send_email": send_email,
}

tracer.init()
FUNCTIONS = tracer.tools(FUNCTIONS)
client = OpenAI(max_retries=0)


@tracer.loop
def answer(question: str) -> str | None:
    messages: list[Any] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    for _ in range(20):
        choice = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0]
        calls: list[Any] = choice.message.tool_calls or []
        if choice.finish_reason == "stop":  # BUG: some servers say "stop" beside calls. Fix: `if not calls:`
            return choice.message.content
        messages.append(choice.message)
        for call in calls:
            try:
                result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            except LookupError as error:  # BUG: broken arguments escape. Fix: `except Exception as error:`
                result = {"error": f"{type(error).__name__}: {error}"}
            call_id = calls[0].id  # BUG: every result answers the first call. Fix: `call.id`
            content = json.dumps(result, ensure_ascii=False)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return "Sorry, I could not finish."


if __name__ == "__main__":
    for text in sys.argv[1:]:
        try:
            print(text, answer(text), sep="\n  ")
        except Exception as error:
            print(text, f"failed: {error!r}", sep="\n  ")
