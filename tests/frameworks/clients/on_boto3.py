from json import loads

import boto3
from weather import ABOUT, QUESTION, SCHEMA, STREAMS, URL, get_weather

client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=URL)


def ask(**request):
    if not STREAMS:
        return client.converse(**request)["output"]["message"]["content"]
    text, uses = "", []
    for event in client.converse_stream(**request)["stream"]:
        if start := event.get("contentBlockStart"):
            uses.append(start["start"]["toolUse"] | {"input": ""})
        elif "toolUse" in (delta := event.get("contentBlockDelta", {}).get("delta", {})):
            uses[-1]["input"] += delta["toolUse"]["input"]
        else:
            text += delta.get("text", "")
    return [{"toolUse": use | {"input": loads(use["input"])}} for use in uses] or [{"text": text}]


print(client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body='{"inputText": "Paris"}')["body"].read())
messages = [{"role": "user", "content": [{"text": QUESTION}]}]
tools = {"tools": [{"toolSpec": ABOUT | {"inputSchema": {"json": SCHEMA}}}]}
for _ in range(5):
    said = ask(modelId="scripted", messages=messages, toolConfig=tools)
    if not (calls := [block["toolUse"] for block in said if "toolUse" in block]):
        break
    results = []
    for call in calls:
        content = [{"text": get_weather(**call["input"])}]
        results.append({"toolResult": {"toolUseId": call["toolUseId"], "content": content}})
    messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
print(said)
