"""Each provider's own limits, just inside and just outside, and its own forms of a tool."""

import json
from pathlib import Path

import pytest

from calltape.tracer.lint.definition_files import read_definitions
from calltape.tracer.lint.engine import lint_conversations, lint_definitions
from calltape.tracer.model import Exchange, Recording
from calltape.tracer.reader.conversation import read

HEAD = {"name": "get_weather", "description": "Current weather in a city. Use this when the user asks about weather."}
TEXT = {"type": "string", "description": "The city's name."}


def closed(properties, **more):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
        **more,
    }


def claude(schema, **more):
    return {**HEAD, "input_schema": schema, **more}


def chat(schema, **more):
    return {"type": "function", "function": {**HEAD, "parameters": schema, **more}}


def advice(document):
    Path("tools.json").write_text(json.dumps(document))
    tools, request = read_definitions(Path("tools.json"))
    assert tools
    return lint_definitions(tools, request=request).advice


def errors(document):
    return [f"{found.rule}: {found.message}" for found in advice(document) if found.severity == "error"]


@pytest.mark.parametrize(
    "schema",
    [
        *(closed({name: TEXT}) for name in ("城市", "filter[city]", "$top", "a" * 65, "city\n")),
        *(closed({"city": TEXT}, **{key: [{"required": ["city"]}]}) for key in ("oneOf", "anyOf", "allOf")),
    ],
)
def test_what_only_anthropic_refuses(schema):
    on_bedrock = {"toolConfig": {"tools": [{"toolSpec": {**HEAD, "inputSchema": {"json": schema}}}]}}
    for document in (claude(schema), {"modelId": "us.anthropic.claude-sonnet-4-6", **on_bedrock}):
        assert [error.partition(":")[0] for error in errors(document)] == ["schema-refused"]
    assert errors(chat(schema)) == errors({"modelId": "amazon.nova-pro-v1:0", **on_bedrock}) == []


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ({"type": "array", "items": TEXT, "minItems": 2}, "minItems"),
        ({"type": "array", "items": TEXT, "minItems": 1}, ""),
        ({"type": "array", "items": {"$ref": "#"}}, "recursion"),
        ({"$ref": "#/$defs/node"}, "recursion"),
        (closed({"a": {"$ref": "#/$defs/leaf"}, "b.c-d": {"$ref": "#/$defs/leaf"}}), ""),
        ({"enum": [[1], [2]]}, "enum"),
        *(({**TEXT, "pattern": pattern}, "pattern") for pattern in (r"^(?!x)", r"(a)\1", r"\bx")),
        *(({**TEXT, "pattern": pattern}, "") for pattern in (r"^(?:a|b)\d+$", r"C:\\bin", r"[(?=]")),
        ({"type": "string", "anyOf": [TEXT]}, "anyOf"),
        ({"anyOf": [TEXT, {"type": "null"}], "default": None}, ""),
        ({"allOf": [{"$ref": "#/$defs/leaf"}, TEXT]}, "allOf"),
        ({"allOf": [{"$ref": "#/$defs/leaf"}]}, ""),
    ],
)
def test_anthropics_strict_mode(value, change):
    schema = closed({"x": value}, **{"$defs": {"leaf": TEXT, "node": closed({"next": {"$ref": "#/$defs/node"}})}})
    assert [change in error for error in errors(claude(schema, strict=True))] == [True] * bool(change)
    assert errors(claude(schema)) == []


def named(count, schema=TEXT):
    return {f"p{n}": schema for n in range(count)}


def nested(levels):
    return closed({"x": nested(levels - 1)}) if levels else TEXT


def shared_out(schemas):
    return [claude(schema, strict=True, name=f"get_{n}") for n, schema in enumerate(schemas)]


def with_enum(values):
    return chat(closed({"x": {"enum": values}}), strict=True)


@pytest.mark.parametrize(
    ("what", "limit", "made"),
    [
        ("tools", 20, lambda n: shared_out([closed({})] * n)),
        ("optional", 24, lambda n: shared_out([closed(named(k), required=[]) for k in (12, n - 12)])),
        (
            "parameters with",
            16,
            lambda n: shared_out([closed(named(k, {"type": ["string", "null"]})) for k in (8, n - 8)]),
        ),
        ("properties", 5000, lambda n: chat(closed(named(n)), strict=True)),
        ("levels", 10, lambda n: chat(nested(n), strict=True)),
        ("enum values", 1000, lambda n: with_enum(list(range(n)))),
        ("characters of", 120_000, lambda n: with_enum(["a" * (n - 1)])),
        ("characters in an enum", 15_000, lambda n: with_enum([*(f"{k:04}" for k in range(250)), "a" * (n - 1000)])),
    ],
)
def test_the_sizes_that_strict_mode_takes(what, limit, made):
    assert errors(made(limit)) == []
    [error] = errors(made(limit + 1))
    assert error.startswith("strict-too-large")
    assert f"{limit + 1:,} {what}" in error


def test_strict_mode_is_not_said_to_work_for_a_schema_that_is_too_large():
    [off] = [found.message for found in advice(chat(nested(11))) if found.rule == "strict-off"]
    assert "cut down its 11 levels" in off


UNITS = {"type": "STRING", "enum": ["C", "F"], "nullable": True, "description": "The scale of degrees."}
UPPER = {"type": "OBJECT", "properties": {"city": {**TEXT, "type": "STRING"}, "units": UNITS}, "required": ["city"]}
DECLARED = {**HEAD, "parameters": UPPER}
GROUP = {"functionDeclarations": [DECLARED]}
SPEC = {**HEAD, "inputSchema": {"json": closed({"city": TEXT})}, "strict": True}
LOOSE = closed({"cities": {"type": "array", "description": "The names of the cities."}})
JOINED = closed({**LOOSE["properties"], "code": {**TEXT, "type": "string, integer"}})
REQUESTS = {
    "gemini": lambda heat: {"contents": [], "tools": [{"googleSearch": {}}, GROUP], "generationConfig": heat},
    "bedrock": lambda heat: {
        "toolConfig": {"tools": [{"toolSpec": SPEC}, {"cachePoint": {}}]},
        "inferenceConfig": heat,
    },
    "ollama": lambda heat: {"messages": [], "tools": [chat(JOINED)], "options": heat},
    "dashscope": lambda heat: {"input": {"messages": []}, "parameters": {"tools": [chat(LOOSE)], **heat}},
}


@pytest.mark.parametrize(
    "document",
    [
        GROUP,
        [DECLARED],
        {"tools": {"function_declarations": [{**DECLARED, "name": "maps.get_weather"}]}},
        {**HEAD, "parametersJsonSchema": LOOSE},
        {"toolSpec": SPEC},
        {"tools": [{"toolSpec": SPEC}]},
        [SPEC],
    ],
)
def test_a_sound_file_of_a_native_api_gets_no_advice(document):
    assert advice(document) == []


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize(("temperature", "rules"), [(0, []), (0.9, ["temperature-high"])])
def test_a_native_request_is_judged_alike_in_a_file_and_in_a_store(api, temperature, rules):
    request = REQUESTS[api]({"temperature": temperature})
    kept = request.get("input", {}) | request.get("parameters", request)
    report = lint_conversations([read(Recording("a", exchanges=[Exchange("1", api, kept)]))])
    assert report.tools == 1
    assert [found.rule for found in report.advice] == [found.rule for found in advice(request)] == rules


def test_geminis_own_limits_hold_and_its_types_are_wrong_elsewhere():
    assert "starts with '3'" in errors({"functionDeclarations": [{**DECLARED, "name": "3d_weather"}]})[0]
    assert '"items"' in errors({"functionDeclarations": [{**HEAD, "parameters": LOOSE}]})[0]
    assert errors(chat(UPPER))[0].startswith("schema-invalid")
