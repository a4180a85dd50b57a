import ollama
from weather import QUESTION, STREAMS, URL, get_weather

client, messages = ollama.Client(host=URL), [{"role": "user", "content": QUESTION}]
for _ in range(5):
    reply = client.chat("scripted", messages, tools=[get_weather], stream=STREAMS)
    parts = [each.message for each in (reply if STREAMS else [reply])]
    text, calls = "".join(part.content for part in parts), [call for part in parts for call in part.tool_calls or ()]
    if not calls:
        break
    messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    for call in calls:
        result = get_weather(**call.function.arguments)
        messages.append({"role": "tool", "tool_name": call.function.name, "content": result})
print(text)
