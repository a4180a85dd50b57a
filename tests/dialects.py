"""One loop, as each dialect of spans and each kind of export spells it."""

import base64
import json
from datetime import UTC, datetime

from tests.receiving import SCHEMA, export, genai_loop, span
from tests.support import asks, call, completion, result, says, user

ARGUMENTS = '{"city": "成都"}'
TOOL = {"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}
LOG = [user("成都天气？"), asks(call("call_1", "get_weather", ARGUMENTS)), result("call_1", "晴"), says("晴。")]


def flattened(value, prefix):
    if not isinstance(value, (dict, list)):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in flattened(item, f"{prefix}.{key}").items()}


def _loop(round_of, run):
    first, second = (round_of(number, LOG[: number - 1], LOG[number - 1]) for number in (2, 4))
    return [first, span(3, run), second, span(1, {}, parent=None, name="forecaster", seconds=(1, 6))]


def _as_sent(number, history, reply):
    values = {"input.value": {"model": "qwen", "messages": history, "tools": [TOOL]}}
    return span(number, {"openinference.span.kind": "LLM", **values, "output.value": completion(reply)["json"]})


def _openinference(number, history, reply):
    def listed(messages):
        return [{"message": {**m, "tool_calls": [{"tool_call": c} for c in m.get("tool_calls", ())]}} for m in messages]

    llm = {"model_name": "qwen", "input_messages": listed(history), "output_messages": listed([reply])}
    return span(
        number, {"openinference.span.kind": "LLM", **flattened(llm, "llm"), "llm.tools.0.tool.json_schema": TOOL}
    )


def _openllmetry(number, history, reply):
    def listed(messages):
        return [
            {**m, "tool_calls": [{"id": c["id"], **c["function"]} for c in m.get("tool_calls", ())]} for m in messages
        ]

    said = flattened({"prompt": listed(history), "completion": listed([reply]), "request.model": "qwen"}, "gen_ai")
    tools = {"llm.request.functions.0.name": "get_weather", "llm.request.functions.0.parameters": SCHEMA}
    return span(number, {"llm.request.type": "chat", **said, **tools})


def _events(number, history, reply):
    def event(name, fields):
        return {"name": name, "attributes": span(0, {key: v for key, v in fields.items() if v})["attributes"]}

    events = [*(event(f"gen_ai.{m['role']}.message", m) for m in history), event("gen_ai.choice", {"message": reply})]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "qwen", "gen_ai.tool.definitions": [TOOL]}
    return span(number, attributes, events=events)


def _adk(number, history, reply):
    named = {"id": "call_1", "name": "get_weather"}
    *contents, said = [
        {"role": "user", "parts": [{"text": "成都天气？"}]},
        {"role": "model", "parts": [{"function_call": {**named, "args": {"city": "成都"}}}]},
        {"role": "user", "parts": [{"function_response": {**named, "response": "晴"}}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "晴。"}]},
    ][:number]
    schema = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]}
    config = {"tools": [{"function_declarations": [{"name": "get_weather", "parameters": schema}]}]}
    request = {"model": "qwen", "contents": contents, "config": config}
    return span(number, {"gcp.vertex.agent.llm_request": request, "gcp.vertex.agent.llm_response": {"content": said}})


_RUN = {"openinference.span.kind": "TOOL", "tool.name": "get_weather", "input.value": ARGUMENTS, "output.value": "晴"}
_TRACELOOP_RUN = {"span.kind": "tool", "entity": {"name": "get_weather", "input": ARGUMENTS, "output": "晴"}}
_ADK_RUN = flattened({"tool_call_args": ARGUMENTS, "tool_response": "晴"}, "gcp.vertex.agent")
DIALECTS = {
    "GenAI": genai_loop(),
    "GenAI events": _loop(_events, genai_loop()[1]["attributes"]),
    "OpenLLMetry": _loop(_openllmetry, flattened(_TRACELOOP_RUN, "traceloop")),
    "OpenInference as sent": _loop(_as_sent, _RUN),
    "OpenInference": _loop(_openinference, _RUN),
    "ADK": _loop(_adk, {"gen_ai.tool.name": "get_weather", **_ADK_RUN}),
}


def _tempo(spans):
    ids = ("traceId", "spanId", "parentSpanId")
    spans = [{k: base64.b64encode(bytes.fromhex(v)).decode() if k in ids else v for k, v in s.items()} for s in spans]
    return json.loads(json.dumps(export(*spans)).replace("resourceSpans", "batches"))


def _jaeger(each):
    start, end = (int(each[f"{edge}TimeUnixNano"]) // 1000 for edge in ("start", "end"))
    return {
        "traceID": each["traceId"],
        "spanID": each["spanId"].lstrip("0"),
        "operationName": each["name"],
        "references": [{"refType": "CHILD_OF", "spanID": each["parentSpanId"]}] if "parentSpanId" in each else [],
        "startTime": start,
        "duration": end - start,
        "tags": [{"key": key, "value": value} for key, value in each["attributes"].items()],
    }


def _console(each):
    """As the SDK's ConsoleSpanExporter prints it."""
    times = {
        f"{edge}_time": datetime.fromtimestamp(int(each[f"{edge}TimeUnixNano"]) // 10**9, UTC).isoformat()
        for edge in ("start", "end")
    }
    context = {"trace_id": f"0x{each['traceId']}", "span_id": f"0x{each['spanId']}"}
    parent = f"0x{each['parentSpanId']}" if "parentSpanId" in each else None
    return {"name": each["name"], "context": context, "parent_id": parent, **times, "attributes": each["attributes"]}


# Each gives the JSON values of a file.
CARRIERS = {
    "OTLP": lambda spans: [export(*spans)],
    "OTLP lines": lambda spans: [export(each) for each in spans],
    "flat": lambda spans: [spans],
    "console": lambda spans: [_console(each) for each in spans],
    "Tempo": lambda spans: [_tempo(spans)],
    "Jaeger": lambda spans: [{"data": [{"spans": [_jaeger(each) for each in spans]}]}],
}
