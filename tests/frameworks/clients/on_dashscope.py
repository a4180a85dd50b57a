"""Its argument may also be `cumulative`, `async` or `multimodal`, all of which are streamed."""

import asyncio
import json
import sys

import dashscope
from weather import ABOUT, QUESTION, SCHEMA, STREAMS, URL, get_weather

MODE, dashscope.base_http_api_url = sys.argv[1], URL + "/api/v1"
TOOLS = [{"type": "function", "function": ABOUT | {"parameters": SCHEMA}}]


async def ask_async(**request):
    return [event async for event in await dashscope.AioGeneration.call(**request)]


def ask(messages):
    request = {"model": "scripted", "messages": messages, "tools": TOOLS, "result_format": "message"}
    if not STREAMS:
        return dashscope.Generation.call(**request).output.choices[0].message
    request |= {"stream": True} | ({} if MODE == "cumulative" else {"incremental_output": True})
    api = dashscope.MultiModalConversation if MODE == "multimodal" else dashscope.Generation
    events = asyncio.run(ask_async(**request)) if MODE == "async" else api.call(**request)
    pieces = [event.output.choices[0].message for event in events]
    if MODE == "cumulative":
        return pieces[-1]
    calls = {}
    for call in (call for piece in pieces for call in piece.get("tool_calls", ())):
        if calls.setdefault(call["index"], call) is not call:
            calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    parts = [part for piece in pieces for part in piece.content]
    content = parts if MODE == "multimodal" else "".join(parts)
    return {"role": "assistant", "content": content, "tool_calls": list(calls.values())}


def as_content(text):
    return [{"text": text}] if MODE == "multimodal" else text


messages = [{"role": "user", "content": as_content(QUESTION)}]
for _ in range(5):
    said = ask(messages)
    if not (calls := said.get("tool_calls")):
        break
    messages.append(said)
    for call in calls:
        result = get_weather(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": as_content(result)})
print(said["content"])
