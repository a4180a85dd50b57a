"""One loop with two parallel calls, as each program saves it. The second call's arguments and result can be chosen."""

import json

from tests.support import WEATHER, asks, call, result, says, user

NAME, FLAT = "get_weather", WEATHER["function"]
SYSTEM, ASK, END, THOUGHT = "Be brief.", "Weather in Porto and 北京?", "Sun in one, rain in the other.", "Two cities."
PORTO, BEIJING = {"city": "Porto"}, {"city": "北京"}
SUN, RAIN = '{"sky": "sun"}', '{"sky": "rain"}'
INSTRUCTION = {"role": "system", "content": SYSTEM}


def text(value):
    return json.dumps(value, ensure_ascii=False)


def written(arguments):
    return text({"name": NAME, "arguments": arguments})


def turns(*said):
    return [{"from": role, "value": value} for role, value in said]


def roles(*said):
    return [{"role": role, "content": content} for role, content in said]


def chat(given=BEIJING):
    calls = asks(call("c1", NAME, PORTO), call("c2", NAME, given))
    return [INSTRUCTION, user(ASK), calls, result("c1", SUN), result("c2", RAIN), says(END)]


def llama_factory(given=BEIJING, observation=f"[{SUN}, {RAIN}]"):
    calls = f"<think>\n{THOUGHT}\n</think>\n[{written(PORTO)}, {written(given)}]"
    said = turns(("human", ASK), ("function_call", calls), ("observation", observation), ("gpt", END))
    return {"conversations": said, "system": SYSTEM, "tools": text([FLAT])}


def llama_factory_typed(given=BEIJING):
    def parts(*typed):
        return [{"type": kind, "value": value} for kind, value in typed]

    calls = parts(("reasoning", THOUGHT), ("tool_call", written(PORTO)), ("tool_call", written(given)))
    results = text([{"tool_call_id": f"x{len(each)}", "name": NAME, "content": each} for each in (SUN, RAIN)])
    said = ("user", parts(("text", ASK))), ("assistant", calls), ("tool", parts(("text", results))), ("assistant", END)
    return {"messages": [INSTRUCTION, *roles(*said)], "tools": text([WEATHER])}


def hermes(given=BEIJING):
    system = f"{SYSTEM} Signatures are in <tools></tools> tags: <tools>\n{[WEATHER]!r}\n</tools>"
    calls = f"<tool_call>\n{written(PORTO)}\n</tool_call>\n<tool_call>\\n{json.loads(written(given))!r}\\n</tool_call>"
    results = "\n".join(f'<tool_response>\n{{"name": "{NAME}", "content": {r}}}\n</tool_response>' for r in (SUN, RAIN))
    return {"conversations": turns(("system", system), ("human", ASK), ("gpt", calls), ("tool", results), ("gpt", END))}


def glaive(given=BEIJING):
    calls = " ".join(f"""<functioncall> {{"name": "{NAME}", "arguments": '{text(a)}'}}""" for a in (PORTO, given))
    said = f"USER: {ASK}", f"ASSISTANT: {calls} <|endoftext|>", *(f"FUNCTION RESPONSE: {r}" for r in (SUN, RAIN))
    return {
        "system": f"SYSTEM: {SYSTEM} Use them if required -\n{json.dumps(FLAT, indent=4)}\n",
        "chat": "\n\n\n".join([*said, f"ASSISTANT: {END} <|endoftext|>"]),
    }


def swift(given=BEIJING):
    calls = ("assistant", f"<think>{THOUGHT}</think>"), ("tool_call", written(PORTO)), ("tool_call", written(given))
    said = roles(("user", ASK), *calls, ("tool_response", SUN), ("tool", RAIN), ("assistant", END))
    return {"tools": text([WEATHER]), "messages": [INSTRUCTION, *said]}


def langchain(given=BEIJING, status="success"):
    """Gives each message's type and members."""
    calls = [{"name": NAME, "args": a, "id": i, "type": "tool_call"} for i, a in (("c1", PORTO), ("c2", given))]
    blocks = [{"type": "tool_use", "id": each["id"], "name": NAME, "input": each["args"]} for each in calls]
    return [
        ("system", {"content": SYSTEM}),
        ("human", {"content": [ASK]}),
        ("ai", {"content": [{"type": "thinking", "thinking": THOUGHT}, *blocks], "tool_calls": calls}),
        ("tool", {"content": RAIN, "tool_call_id": "c2", "name": NAME, "status": status}),
        ("tool", {"content": SUN, "tool_call_id": "c1", "name": NAME, "status": "success"}),
        ("ai", {"content": END, "tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": {"refusal": None}}),
    ]


def to_dict(messages):
    return [{"type": kind, "data": {"type": kind, **members}} for kind, members in messages]


def dumpd(messages):
    classes = {"ai": "AIMessageChunk", "human": "HumanMessage", "system": "SystemMessage", "tool": "ToolMessage"}
    path = ["langchain", "schema", "messages"]
    return [{"lc": 1, "type": "constructor", "id": [*path, classes[k]], "kwargs": members} for k, members in messages]


def flat(messages):
    return [{"role": {"ai": "assistant", "human": "user"}.get(kind, kind), **members} for kind, members in messages]


def langsmith(given=BEIJING):
    said = dumpd(langchain(given))
    runs = [
        {
            "id": f"r{end}",
            "run_type": "llm",
            "start_time": f"2025-01-01T00:00:0{end}",
            "inputs": {"messages": [said[:end]]},
            "outputs": {"generations": [[{"text": "", "message": said[end]}]]},
            "extra": {"invocation_params": {"model": "m", "tools": [WEATHER]}},
        }
        for end in (5, 2)
    ]
    return {"id": "t1", "run_type": "chain", "inputs": {"question": ASK}, "outputs": None, "child_runs": runs}


def observations(messages, wrap, trace="t1"):
    """Langfuse's generations, newest first, with a span between them."""
    usage = {"input": 70, "input_cache_read": 30, "output": 5, "total": 105}
    head = {"traceId": trace, "type": "GENERATION", "model": "m", "usageDetails": usage}
    later, earlier = (
        head | {"id": f"{trace}-{n}", "startTime": f"2025-01-01T00:00:0{n}Z", **wrap(messages[:n], messages[n])}
        for n in (5, 2)
    )
    return [later, {"id": "s", "traceId": trace, "type": "TOOL", "input": PORTO, "output": SUN}, earlier]


def as_values(sent, reply):
    return {"input": {"tools": [WEATHER], "messages": sent}, "output": reply}


def as_strings(sent, reply):
    return {"input": text(text({"tools": [WEATHER], "messages": sent})), "output": text(reply)}


def as_the_handler(sent, reply):
    return {"input": [*sent, {"role": "tool", "content": WEATHER}], "output": reply}


def snake_cased(rows):
    names = {"traceId": "trace_id", "startTime": "start_time", "usageDetails": "usage_details"}
    return [{names.get(name, name): value for name, value in row.items()} for row in rows]


def genai(given=BEIJING):
    calls = [{"type": "tool_call", "id": i, "name": NAME, "arguments": a} for i, a in (("c1", PORTO), ("c2", given))]
    results = [[{"type": "tool_call_response", "id": i, "response": r}] for i, r in (("c1", SUN), ("c2", RAIN))]
    system, ask, end = ([{"type": "text", "content": each}] for each in (SYSTEM, ASK, END))
    speakers = "system", "user", "assistant", "tool", "tool", "assistant"
    return [{"role": r, "parts": p} for r, p in zip(speakers, (system, ask, calls, *results, end), strict=True)]


def gemini(given=BEIJING):
    properties = {"city": {"type": "STRING"}, "days": {"type": "INTEGER", "nullable": True}}
    declared = {"name": NAME, "parameters": {"type": "OBJECT", "properties": properties, "required": ["city"]}}
    calls = [{"functionCall": {"name": NAME, "args": a}, "thoughtSignature": "c2ln"} for a in (PORTO, given)]
    results = [{"functionResponse": {"name": NAME, "response": json.loads(r)}} for r in (SUN, RAIN)]
    contents = [
        {"parts": [{"text": ASK}]},
        {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, *calls]},
        {"role": "user", "parts": results},
        {"role": "model", "parts": [{"text": END[:6]}, {"text": END[6:]}]},
    ]
    tools = [{"functionDeclarations": [declared]}, {"googleSearch": {}}]
    return {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "tools": tools, "contents": contents}


def gemini_sdk(given=BEIJING):
    renamed = text(gemini(given)).replace("functionCall", "function_call").replace("functionRes", "function_res")
    log = json.loads(renamed.replace("functionDec", "function_dec").replace('{"text"', '{"file_data": null, "text"'))
    return {"contents": log["contents"], "config": {"system_instruction": SYSTEM, "tools": log["tools"]}}


def gemini_pairs(given=BEIJING):
    log, usage = gemini(given), {"promptTokenCount": 100, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
    said = log["contents"]
    bodies = {n: {"candidates": [{"content": said[n], "finishReason": "STOP"}], "usageMetadata": usage} for n in (1, 3)}
    chunks = [{"candidates": [{"content": {"parts": [part]}}]} for part in said[3]["parts"]]
    stream = "".join(f"data: {text(chunk)}\r\n\r\n" for chunk in chunks)
    return [
        log | {"contents": said[:1], "response": bodies[1]},
        {"request": log | {"contents": said[:3]}, "response": stream},
    ]


def bedrock(given=BEIJING, status="success"):
    spec = {"name": NAME, "description": FLAT["description"], "inputSchema": {"json": FLAT["parameters"]}}
    calls = [{"toolUse": {"toolUseId": i, "name": NAME, "input": a}} for i, a in (("c1", PORTO), ("c2", given))]
    results = [
        {"toolResult": {"toolUseId": "c1", "content": [{"json": json.loads(SUN)}]}},
        {"toolResult": {"toolUseId": "c2", "content": [{"text": RAIN}], "status": status}},
    ]
    thought, cache = {"reasoningContent": {"reasoningText": {"text": THOUGHT}}}, {"cachePoint": {"type": "default"}}
    said = [{"text": ASK}, cache], [thought, *calls], results, [{"text": END}]
    return {
        "modelId": "m",
        "system": [{"text": SYSTEM}, cache],
        "toolConfig": {"tools": [{"toolSpec": spec}, cache]},
        "messages": roles(*zip(("user", "assistant") * 2, said, strict=True)),
    }


def bedrock_invocations(given=BEIJING):
    log, usage = bedrock(given), {"inputTokens": 70, "cacheReadInputTokens": 30, "outputTokens": 5}
    return [
        {
            "schemaType": "ModelInvocationLog",
            "input": {"inputBodyJson": log | {"messages": log["messages"][:end]}},
            "output": {"outputBodyJson": {"output": {"message": log["messages"][end]}, "usage": usage}},
        }
        for end in (1, 3)
    ]


def tau2(given=BEIJING, error=False):
    def calling(role, *calls):
        listed = [{"id": i, "name": name, "arguments": a, "requestor": role} for i, name, a in calls]
        return {
            "role": role,
            "content": None,
            "tool_calls": listed,
            "raw_data": {"message": {"reasoning_content": THOUGHT}},
        }

    def answer(call_id, content, requestor="assistant", error=False):
        return {"id": call_id, "role": "tool", "content": content, "requestor": requestor, "error": error}

    said = [
        calling("user", ("u1", "check_status_bar", {})),
        answer("u1", "Error: no signal", "user", True),
        user(ASK),
        calling("assistant", ("c1", NAME, PORTO), ("c2", NAME, given)),
        {"role": "tool", "tool_messages": [answer("c1", SUN), answer("c2", RAIN, error=error)]},
        says(END),
    ]
    signatures = {NAME: {"name": NAME, "doc": FLAT["description"], "params": FLAT["parameters"]}}
    info = {"agent_info": {"llm": "m"}, "environment_info": {"policy": SYSTEM, "tool_defs": signatures}}
    return {"info": info, "tasks": [], "simulations": [{"id": "s1", "task_id": "7", "messages": said}]}


def swe_agent(given=BEIJING):
    history = [message | {"agent": "main"} for message in chat(given)]
    for message in history[3:5]:
        message["tool_call_ids"] = [message.pop("tool_call_id")]
    return {"info": {}, "trajectory": [], "history": history, "tools": [WEATHER]}


def in_capitals(given=BEIJING):
    return {"tools": [WEATHER], "messages": [each | {"role": f" {each['role'].upper()}"} for each in chat(given)]}


# By name, what makes a file's values from the second call's arguments.
FILES = {
    "roles in capitals": lambda given: [in_capitals(given)],
    "LLaMA-Factory": lambda given: [[llama_factory(given)]],
    "LLaMA-Factory, a result on each line": lambda given: [llama_factory(given, f"{SUN}\n{RAIN}")],
    "LLaMA-Factory, results between tags": lambda given: [
        llama_factory(given, f"{SUN}\n</tool_response>\n<tool_response>\n{RAIN}")
    ],
    "LLaMA-Factory, typed parts": lambda given: [llama_factory_typed(given)],
    "Hermes": lambda given: [hermes(given)],
    "Glaive": lambda given: [glaive(given)],
    "ms-swift": lambda given: [swift(given)],
    "LangChain, messages_to_dict": lambda given: [{"tools": [FLAT], "messages": to_dict(langchain(given))}],
    "LangChain, dumpd": lambda given: [{"tools": [FLAT], "messages": dumpd(langchain(given))}],
    "LangChain, model_dump": lambda given: [
        {"tools": [FLAT], "messages": [m["data"] for m in to_dict(langchain(given))]}
    ],
    "LangChain, flat calls": lambda given: [{"tools": [WEATHER], "messages": flat(langchain(given))}],
    "LangSmith": lambda given: [langsmith(given)],
    "Langfuse, a trace": lambda given: [{"id": "t1", "observations": observations(chat(given), as_values)}],
    "Langfuse, a download": lambda given: [
        {"trace": {"id": "t1"}, "observations": observations(chat(given), as_values)}
    ],
    "Langfuse, a page": lambda given: [{"data": observations(flat(langchain(given)), as_the_handler), "meta": {}}],
    "Langfuse, an export": lambda given: snake_cased(observations(chat(given), as_strings)),
    "Langfuse, GenAI messages": lambda given: [observations(genai(given), as_values)],
    "Langfuse, a trace for each call": lambda given: [
        row | {"traceId": row["id"]} for row in observations(chat(given), as_values)
    ],
    "Gemini": lambda given: [gemini(given)],
    "Gemini, snake_case": lambda given: [gemini_sdk(given)],
    "Gemini, pairs": gemini_pairs,
    "Bedrock": lambda given: [bedrock(given)],
    "Bedrock, invocation logs": bedrock_invocations,
    "tau2-bench": lambda given: [tau2(given)],
    "SWE-agent": lambda given: [swe_agent(given)],
}
