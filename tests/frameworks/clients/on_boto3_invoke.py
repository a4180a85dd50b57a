import json

import boto3
from weather import ABOUT, QUESTION, SCHEMA, STREAMS, URL, get_weather

client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=URL)


def ask(**request):
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 500, **request})
    if not STREAMS:
        return json.load(client.invoke_model(modelId="scripted", body=body)["body"])["content"]
    blocks = []
    for chunk in client.invoke_model_with_response_stream(modelId="scripted", body=body)["body"]:
        event = json.loads(chunk["chunk"]["bytes"])
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
            pieces = ""
        elif event["type"] == "content_block_delta":
            pieces += event["delta"].get("text") or event["delta"].get("partial_json", "")
        elif event["type"] == "content_block_stop":
            blocks[-1] |= {"text": pieces} if blocks[-1]["type"] == "text" else {"input": json.loads(pieces)}
    return blocks


messages = [{"role": "user", "content": QUESTION}]
for _ in range(5):
    said = ask(messages=messages, tools=[ABOUT | {"input_schema": SCHEMA}])
    if not (calls := [block for block in said if block["type"] == "tool_use"]):
        break
    results = [{"type": "tool_result", "tool_use_id": c["id"], "content": get_weather(**c["input"])} for c in calls]
    messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
print(said)
