"""With aiohttp installed, the async client sends through that."""

import asyncio

from google import genai
from weather import QUESTION, STREAMS, URL, get_weather


async def main():
    async with genai.Client(api_key="none", http_options={"base_url": URL}).aio as client:
        chat = client.chats.create(model="scripted", config={"tools": [get_weather]})
        if STREAMS:
            replies = [reply async for reply in await chat.send_message_stream(QUESTION)]
        else:
            replies = [await chat.send_message(QUESTION)]
    print("".join(part.text or "" for reply in replies for part in reply.parts))


asyncio.run(main())
