from google import genai
from weather import QUESTION, STREAMS, URL, get_weather

client = genai.Client(api_key="none", http_options={"base_url": URL})
chat = client.chats.create(model="scripted", config={"tools": [get_weather], "system_instruction": "Be brief."})
replies = chat.send_message_stream(QUESTION) if STREAMS else [chat.send_message(QUESTION)]
print("".join(part.text or "" for reply in replies for part in reply.parts))
