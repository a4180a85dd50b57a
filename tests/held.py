"""Replies and items of the two APIs whose servers can hold a history."""

import json

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ABOUT = {"name": "get_weather", "description": "Weather in a city."}
CLAUDE_TOOL, GPT_TOOL = {**ABOUT, "input_schema": CITY}, {"type": "function", **ABOUT, "parameters": CITY}
QUESTION = {"role": "user", "content": "Weather in Oslo?"}
ANSWER = "It is 3 C and clear."
TEXT = {"type": "text", "text": ANSWER}


def message(number, *content, **more):
    stop = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude", "stop_reason": stop}
    return {"json": {**head, "content": list(content), "usage": {"input_tokens": 500, "output_tokens": 5}, **more}}


def use(number, name="get_weather", given=None, **more):
    given = {"city": f"Oslo {number}"} if given is None else given
    return {"type": "tool_use", "id": f"toolu_{number:022}", "name": name, "input": given, **more}


def answer(number, content="3 C, clear", **more):
    return {"type": "tool_result", "tool_use_id": f"toolu_{number:022}", "content": content, **more}


def turn(role, *content):
    return {"role": role, "content": list(content)}


def after(number):
    return {"type": "continue", "previous_message_id": f"msg_{number}"}


def response(number, *items, status="completed"):
    head = {"id": f"resp_{number}", "object": "response", "model": "gpt", "status": status}
    return {"json": {**head, "output": list(items)}}


def call(number=1, name="get_weather", arguments='{"city": "Oslo"}', **more):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number:020}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments, **more}


def output(number=1, text="3 C, clear", kind="function_call"):
    return {"type": f"{kind}_output", "call_id": f"call_{number:020}", "output": text}


def says(text=ANSWER):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def refusal(message, status=400, **error):
    return {"status": status, "json": {"error": {"message": message, **error}}}


def events(number, item, part=slice(None)):
    """A part of the stream of a response with one item."""
    stream = [
        {"type": "response.created", "response": response(number, status="queued")["json"]},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response(number, item)["json"]},
    ]
    numbered = [event | {"sequence_number": index} for index, event in enumerate(stream)]
    return {"sse": "".join(f"data: {json.dumps(event)}\n\n" for event in numbered[part])}
