from weather import ABOUT, QUESTION, SCHEMA, STREAMS, get_weather


def ask(client, **request):
    if not STREAMS:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def answer(client):
    messages, tools = [{"role": "user", "content": QUESTION}], [ABOUT | {"input_schema": SCHEMA}]
    for _ in range(5):
        reply = ask(client, model="scripted", max_tokens=500, messages=messages, tools=tools)
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            break
        results = []
        for call in calls:
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)})
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return reply.content[0].text
