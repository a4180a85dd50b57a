"""A model for any framework's agent. It asks for the weather in each city of the question, and then answers."""

import itertools
import json
import re

from tests.support import asks, call, completion, says

ANSWER = "It is sunny."
_FINAL = {"final_answer": "answer", "final_result": "summary", "Report": "summary"}
_DELEGATES = {"ask_forecaster": "input", "forecaster": "task"}
_numbers = itertools.count(1)


def respond(request):
    """It speaks Chat Completions, streamed or not, and Responses. Like OpenAI, it refuses an unanswered call."""
    history = request.get("messages") or request["input"]
    history = [{"role": "user", "content": history}] if isinstance(history, str) else history
    asked = {each["id"] for message in history for each in message.get("tool_calls") or ()}
    if asked - {message.get("tool_call_id") for message in history}:
        message = "An assistant message with 'tool_calls' must be followed by tool messages for each 'tool_call_id'."
        return {"status": 400, "json": {"error": {"type": "invalid_request_error", "message": message}}}
    tools = [tool.get("function", tool)["name"] for tool in request.get("tools") or ()]
    said = _next_step(json.dumps([each for each in history if each.get("role") != "system"]), tools)
    return _as_response(said) if "input" in request else _as_stream(said) if request.get("stream") else said


def _next_step(history, tools):
    cities = list(dict.fromkeys(re.findall("Paris|Rome|Atlantis", history)))
    question = f"What is the weather in {' and '.join(cities)}?"
    for name in (name for name in tools if not re.search(rf"name\W+{name}\W", history)):
        if name.startswith("transfer_to"):
            return _asks(name, {})
        if name == "handoff":
            return _asks(name, {"to_agent": "forecaster", "reason": "It knows the weather."})
        if name in _DELEGATES:
            return _asks(name, {_DELEGATES[name]: question})
        if name == "get_weather":
            return _asks(name, *({"city": city} for city in cities))
    final = next((name for name in tools if name in _FINAL), None)
    return _asks(final, {_FINAL[final]: ANSWER}) if final else says(ANSWER)


def _asks(name, *arguments):
    return asks(*(call(f"call_{next(_numbers):020}", name, each) for each in arguments))


def _as_stream(said):
    body = completion(said)["json"]
    calls = [{**each, "index": index} for index, each in enumerate(said.get("tool_calls", ()))]
    deltas = [{"role": "assistant", "content": said["content"]}, *({"tool_calls": [each]} for each in calls)]
    choices = [*({"delta": delta} for delta in deltas), {**body["choices"][0], "message": None, "delta": {}}]
    chunks = [{**body, "object": "chat.completion.chunk", "choices": [{"index": 0, **each}]} for each in choices]
    return {"sse": "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"}


def _as_response(said):
    text = [{"type": "output_text", "text": said["content"], "annotations": []}]
    calls = [
        {"type": "function_call", "call_id": each["id"], **each["function"]} for each in said.get("tool_calls", ())
    ]
    items = calls or [{"type": "message", "role": "assistant", "content": text}]
    output = [{**item, "id": f"item_{next(_numbers)}", "status": "completed"} for item in items]
    head = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 1, "model": "scripted"}
    return {"json": {**head, "status": "completed", "output": output}}
