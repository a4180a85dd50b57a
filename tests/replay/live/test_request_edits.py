import copy
import json

import pytest

from calltape.replay.live.request_edits import Changes, review, system_prompt
from calltape.tracer.errors import InputError
from calltape.tracer.lint.definition_files import read_definitions
from calltape.tracer.model import ToolDefinition
from calltape.tracer.reader.conversation import read
from tests.replay.dialects import definition, every_api, log, request_of
from tests.support import EMAIL, WEATHER, says, tool, user

BETTER = tool("get_weather", "Use it for any question on weather.", city={"type": "string"})
SYSTEM = {"role": "system", "content": "Be brief."}


def from_file(tmp_path, tools):
    (path := tmp_path / "tools.json").write_text(json.dumps(tools))
    return read_definitions(path)[0]


@every_api
def test_other_parameters_replace_those_of_one_tool_alone(api):
    edits = Changes(
        descriptions={"get_weather": BETTER["function"]["description"]},
        parameters={"get_weather": BETTER["function"]["parameters"]},
    )
    changed = edits.applied(api, request_of(api, user("天气?")))
    assert changed["tools"] == [definition(api, BETTER), definition(api, EMAIL)]


@pytest.mark.parametrize("schema", [[], None, {"type": "text"}, {"enum": "metric"}])
def test_parameters_that_are_no_schema_are_refused(schema):
    with pytest.raises(InputError, match="get_weather are not a valid JSON Schema"):
        Changes(parameters={"get_weather": schema})


@every_api
@pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "mcp"])
def test_definitions_of_any_form_are_sent_in_the_form_of_the_api(api, form, tmp_path):
    new = tool("now", "The time.")
    request = request_of(api, user("天气?"))
    kept = copy.deepcopy(request)
    changes = Changes(tools=from_file(tmp_path, [definition(form, BETTER), definition(form, new)]))
    changed = changes.applied(api, request)
    assert changed["tools"] == [definition(api, BETTER), definition(api, new)]
    assert review(api, [(request, changed)], changes) == [
        "Tools changed: get_weather.",
        "Tools added: now.",
        "Tools removed: send_email.",
    ]
    assert request == kept


@every_api
def test_a_description_changes_nothing_else(api):
    request = request_of(api, user("天气?"), max_tokens=9)
    edited = {**WEATHER, "function": {**WEATHER["function"], "description": "天气"}}
    changed = Changes(descriptions={"get_weather": "天气"}).applied(api, request)
    assert changed == request_of(api, user("天气?"), tools=[edited, EMAIL], max_tokens=9)


def test_a_replaced_tool_keeps_its_cache_mark_and_its_namespace():
    new = Changes(tools=[ToolDefinition("get_weather", "New.", {})])
    marked = {**definition("anthropic", WEATHER), "cache_control": {"type": "ephemeral"}}
    assert new.applied("anthropic", {"tools": [marked]})["tools"] == [
        {**marked, "description": "New.", "input_schema": {}}
    ]
    space = {"type": "namespace", "name": "sky", "description": "Sky.", "tools": [definition("responses", WEATHER)]}
    inner = {**space["tools"][0], "description": "New.", "parameters": {}}
    assert new.applied("responses", {"tools": [space]})["tools"] == [{**space, "tools": [inner]}]


def test_legacy_functions_stay_legacy(tmp_path):
    changes = Changes(tools=from_file(tmp_path, [BETTER]), tool_choice="get_weather")
    assert changes.applied("chat", {"functions": [WEATHER["function"]]}) == {
        "functions": [BETTER["function"]],
        "function_call": {"name": "get_weather"},
    }


@pytest.mark.parametrize(
    ("api", "before", "after"),
    [
        ("chat", {"messages": [user("a")]}, {"messages": [{**SYSTEM, "content": "新"}, user("a")]}),
        (
            "chat",
            {"messages": [{**SYSTEM, "role": "developer"}, SYSTEM, user("a"), SYSTEM]},
            {"messages": [{"role": "developer", "content": "新"}, user("a"), SYSTEM]},
        ),
        ("responses", {"input": "a"}, {"input": "a", "instructions": "新"}),
        ("responses", {"input": [SYSTEM, user("a")]}, {"input": [{**SYSTEM, "content": "新"}, user("a")]}),
        ("responses", {"input": [SYSTEM], "instructions": "b"}, {"input": [], "instructions": "新"}),
        ("anthropic", {"system": [{"type": "text", "text": "b"}]}, {"system": "新", "max_tokens": 4096}),
    ],
)
def test_a_system_prompt_takes_the_place_of_the_old_one(api, before, after):
    assert Changes(system="新").applied(api, before) == after


def test_an_empty_system_prompt_removes_it():
    assert Changes(system="").applied("chat", {"messages": [SYSTEM, user("a")]}) == {"messages": [user("a")]}
    assert Changes(system="").applied("responses", {"input": "a", "instructions": "b"}) == {"input": "a"}


def test_the_recorded_prompt_can_be_read_for_editing():
    round_ = read(log("responses", SYSTEM, user("a"), says("b"), instructions="Use tools.")).rounds[0]
    assert system_prompt(round_) == "Use tools.\n\nBe brief."


@pytest.mark.parametrize(
    ("api", "choice", "sent"),
    [
        ("chat", "required", "required"),
        ("chat", "get_weather", {"type": "function", "function": {"name": "get_weather"}}),
        ("responses", "get_weather", {"type": "function", "name": "get_weather"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "get_weather", {"type": "tool", "name": "get_weather"}),
    ],
)
def test_each_api_spells_the_choice_its_own_way(api, choice, sent):
    assert Changes(tool_choice=choice).applied(api, request_of(api, user("a")))["tool_choice"] == sent


def test_recorded_mcp_servers_are_left_out_because_their_tools_are_real():
    server = {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1:1/mcp"}
    brought = {"type": "additional_tools", "tools": [server]}
    request = {"model": "m", "input": [brought], "tools": [server], "tool_choice": "auto"}
    changed = Changes().applied("responses", request)
    assert changed == {"model": "m", "input": [{**brought, "tools": []}]}
    assert "MCP servers are left out" in review("responses", [(request, changed)], Changes())[0]
    request = {"max_tokens": 9, "mcp_servers": [{"name": "shop"}], "tools": [{"type": "mcp_toolset"}]}
    assert Changes().applied("anthropic", request) == {"max_tokens": 9}


@every_api
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (Changes(tool_choice="get_wether"), "get_wether, which is not offered"),
        (Changes(descriptions={"get_wether": "x"}), "There are: get_weather, send_email"),
    ],
)
def test_a_mistyped_tool_is_refused(api, changes, message):
    request = request_of(api, user("a"))
    with pytest.raises(InputError, match=message):
        review(api, [(request, changes.applied(api, request))], changes)


@pytest.mark.parametrize("given", [{"temperature": -1}, {"temperature": float("nan")}, {"model": " "}])
def test_a_senseless_value_is_refused(given):
    with pytest.raises(InputError):
        Changes(**given)


def test_a_tool_that_the_history_brings_in_is_changed_where_it_stands(tmp_path):
    def request(weather):
        brought = {"type": "additional_tools", "tools": [definition("responses", weather)]}
        return {"input": [brought], "tools": [definition("responses", EMAIL)]}

    changes = Changes(tools=from_file(tmp_path, [BETTER, EMAIL]))
    assert changes.applied("responses", request(WEATHER)) == request(BETTER)


@pytest.mark.parametrize(
    ("api", "recorded", "key"),
    [
        ("chat", {}, "max_tokens"),
        ("chat", {"max_completion_tokens": 9}, "max_completion_tokens"),
        ("chat", {"max_completion_tokens": None}, "max_completion_tokens"),
        ("responses", {}, "max_output_tokens"),
        ("anthropic", {"max_tokens": 9}, "max_tokens"),
    ],
)
def test_a_token_limit_goes_under_the_name_that_the_server_takes(api, recorded, key):
    assert Changes(max_tokens=80).applied(api, recorded) == {key: 80}


@pytest.mark.parametrize(
    ("model", "key"),
    [("gpt-5-mini", "max_completion_tokens"), ("o3", "max_completion_tokens"), ("qwen3", "max_tokens")],
)
def test_a_limit_with_no_recorded_name_goes_by_the_model(model, key):
    changes = Changes(model, max_tokens=80, unset=["max_tokens"])
    assert changes.applied("chat", {"max_tokens": 9}) == {"model": model, key: 80}


@pytest.mark.parametrize(
    ("api", "before", "after"),
    [
        ("chat", {"temperature": 0, "top_p": 1, "max_completion_tokens": 9, "seed": 1}, {"seed": 1}),
        ("anthropic", {"temperature": 0, "max_tokens": 9}, {"max_tokens": 9}),
        ("gemini", {"generation_config": {"top_p": 1, "seed": 1}}, {"generationConfig": {"seed": 1}}),
        ("ollama", {"options": {"temperature": 0, "num_predict": 9}}, {}),
    ],
)
def test_a_setting_is_left_out_wherever_and_however_the_api_spells_it(api, before, after):
    assert Changes(unset=["temperature", "top_p", "max_tokens"]).applied(api, before) == after


def test_gemini_s_mcp_servers_are_left_out_and_its_own_tools_stay():
    def tools(description):
        return {"functionDeclarations": [{"name": "now", "description": description}]}

    request = {"tools": [tools("Old.") | {"google_search": {}}, {"mcp_servers": [{"name": "shop"}]}]}
    assert Changes(descriptions={"now": "New."}).applied("gemini", request) == {
        "tools": [tools("New."), {"googleSearch": {}}]
    }


@pytest.mark.parametrize(("api", "inner"), [("chat", "custom"), ("responses", "")])
def test_a_custom_tool_gets_another_description(api, inner):
    def request(description):
        fields = {"name": "sql", "description": description}
        return {"tools": [{"type": "custom"} | ({inner: fields} if inner else fields)]}

    assert Changes(descriptions={"sql": "New."}).applied(api, request("Old.")) == request("New.")


def test_tools_that_a_system_message_adds_are_edited_and_removed_there():
    def request(*definitions):
        blocks = [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": d}} for d in definitions]
        return {"max_tokens": 9, "messages": [user("a"), *[{"role": "system", "content": blocks}] * bool(blocks)]}

    weather, remote = definition("anthropic", WEATHER), {"type": "mcp_toolset", "mcp_server_name": "shop"}
    reworded = Changes(descriptions={"get_weather": "天气"}).applied("anthropic", request(weather, remote))
    assert reworded == request(weather | {"description": "天气"})
    assert Changes(tools=[]).applied("anthropic", request(weather)) == request()
