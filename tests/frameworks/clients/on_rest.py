"""A loop with no SDK, on Ollama's API. It streams through aiohttp, and otherwise uses `requests`."""

import asyncio
import json

import aiohttp
import requests
from weather import ABOUT, QUESTION, SCHEMA, STREAMS, URL, get_weather


async def streamed(request):
    async with aiohttp.ClientSession() as session, session.post(URL + "/api/chat", json=request) as response:
        return [json.loads(line) async for line in response.content]


messages = [{"role": "user", "content": QUESTION}]
tools = [{"type": "function", "function": ABOUT | {"parameters": SCHEMA}}]
for _ in range(5):
    request = {"model": "scripted", "messages": messages, "tools": tools, "stream": STREAMS}
    events = asyncio.run(streamed(request)) if STREAMS else [requests.post(URL + "/api/chat", json=request).json()]
    text = "".join(event["message"]["content"] for event in events)
    if not (calls := [call for event in events for call in event["message"].get("tool_calls", ())]):
        break
    messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    for call in calls:
        result = get_weather(**call["function"]["arguments"])
        messages.append({"role": "tool", "tool_name": call["function"]["name"], "content": result})
print(text)
