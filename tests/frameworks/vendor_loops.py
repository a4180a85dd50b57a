"""One tool loop in each vendor's own SDK, with the settings that a fork can change. It uses none of calltape's code."""

from dataclasses import dataclass, field

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = "What is the weather right now in 巴黎 and Rome?"
KEY = "loopback-key-0123"


@dataclass(frozen=True)
class Setup:
    stream: bool = False
    model: str = "scripted"
    system: str = "Be brief."
    tools: dict = field(default_factory=lambda: {"get_weather": ("Weather.", CITY), "find": ("Find a city.", CITY)})
    temperature: float | None = 0.5
    max_tokens: int = 50
    forced: str = ""  # the tool that the first request must call
    result: str = "Sunny in {city}."

    def specs(self, schema_key):
        return [{"name": name, "description": text, schema_key: schema} for name, (text, schema) in self.tools.items()]

    def settings(self, limit_key):
        return {limit_key: self.max_tokens} | ({} if self.temperature is None else {"temperature": self.temperature})


def gemini(url, setup):
    from google import genai

    client = genai.Client(api_key=KEY, http_options={"base_url": url})
    contents = [{"role": "user", "parts": [{"text": QUESTION}]}]
    for choice in ({"mode": "ANY", "allowed_function_names": [setup.forced]}, {"mode": "AUTO"}):
        config = {"tools": [{"function_declarations": setup.specs("parameters_json_schema")}]}
        config |= {"system_instruction": {"parts": [{"text": setup.system}]}, **setup.settings("max_output_tokens")}
        config |= {"tool_config": {"function_calling_config": choice}} if setup.forced else {}
        ask = client.models.generate_content_stream if setup.stream else client.models.generate_content
        reply = ask(model=setup.model, contents=contents, config=config)
        last = list(reply)[-1] if setup.stream else reply
        results = [
            {"function_response": {"name": call.name, "response": {"result": setup.result.format(**call.args)}}}
            for call in last.function_calls or ()
        ]
        contents = [*contents, last.candidates[0].content, {"role": "user", "parts": results}]


def ollama(url, setup):
    import ollama

    client = ollama.Client(host=url, headers={"Authorization": f"Bearer {KEY}"})
    messages = [{"role": "system", "content": setup.system}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": spec} for spec in setup.specs("parameters")]
    for _ in range(2):
        reply = client.chat(
            setup.model, messages, tools=tools, stream=setup.stream, options=setup.settings("num_predict")
        )
        calls = [call for part in (reply if setup.stream else [reply]) for call in part.message.tool_calls or ()]
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            text = setup.result.format(**call.function.arguments)
            messages.append({"role": "tool", "tool_name": call.function.name, "content": text})


def bedrock(url, setup):
    import boto3

    client = boto3.Session("AKIDLOOPBACK", KEY, region_name="us-east-1").client("bedrock-runtime", endpoint_url=url)
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    tools = [{"toolSpec": spec | {"inputSchema": {"json": spec["inputSchema"]}}} for spec in setup.specs("inputSchema")]
    uses = [
        {"toolUseId": f"tooluse_{n:022}", "name": "get_weather", "input": {"city": city}}
        for n, city in enumerate(["Paris", "Rome"])
    ]
    for choice in ({"tool": {"name": setup.forced}}, {"auto": {}}):
        reply = (client.converse_stream if setup.stream else client.converse)(
            modelId=setup.model,
            system=[{"text": setup.system}],
            messages=messages,
            toolConfig={"tools": tools} | ({"toolChoice": choice} if setup.forced else {}),
            inferenceConfig=setup.settings("maxTokens"),
        )
        list(reply.get("stream", ()))
        results = [
            {"toolUseId": u["toolUseId"], "content": [{"text": setup.result.format(**u["input"])}]} for u in uses
        ]
        messages.append({"role": "assistant", "content": [{"toolUse": use} for use in uses]})
        messages.append({"role": "user", "content": [{"toolResult": result} for result in results]})


def anthropic_bedrock(url, setup):
    import anthropic

    _claude(anthropic.AnthropicBedrock(base_url=url, api_key=KEY, aws_region="us-east-1"), setup)


def anthropic_vertex(url, setup):
    import anthropic

    _claude(
        anthropic.AnthropicVertex(base_url=f"{url}/v1", region="r", project_id="p", access_token=f"ya29.{KEY}"), setup
    )


def _claude(client, setup):
    messages = [{"role": "user", "content": QUESTION}]
    for choice in ({"type": "tool", "name": setup.forced}, {"type": "auto"}):
        request = {"model": setup.model, "system": setup.system, "tools": setup.specs("input_schema")}
        request |= {"messages": messages, "max_tokens": setup.max_tokens, "extra_body": setup.settings("max_tokens")}
        request |= {"tool_choice": choice} if setup.forced else {}
        if setup.stream:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        uses = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": u.id, "content": setup.result.format(**u.input)} for u in uses
        ]
        said = [{"type": "tool_use", "id": use.id, "name": use.name, "input": use.input} for use in uses]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]


def dashscope(url, setup):
    import dashscope

    messages = [{"role": "system", "content": setup.system}, {"role": "user", "content": QUESTION}]
    for choice in ({"type": "function", "function": {"name": setup.forced}}, "auto"):
        reply = dashscope.Generation.call(
            setup.model,
            messages=messages,
            tools=[{"type": "function", "function": spec} for spec in setup.specs("parameters")],
            result_format="message",
            api_key=KEY,
            base_address=f"{url}/api/v1",
            **setup.settings("max_tokens"),
            **({"stream": True, "incremental_output": True} if setup.stream else {}),
            **({"tool_choice": choice} if setup.forced else {}),
        )
        list(reply if setup.stream else ())
        asked = {f"call_{n:022}": city for n, city in enumerate(["Paris", "Rome"])}
        calls = [
            {"id": id_, "type": "function", "function": {"name": "get_weather", "arguments": f'{{"city": "{city}"}}'}}
            for id_, city in asked.items()
        ]
        messages = [*messages, {"role": "assistant", "content": "", "tool_calls": calls}]
        messages += [
            {"role": "tool", "tool_call_id": i, "content": setup.result.format(city=c)} for i, c in asked.items()
        ]
