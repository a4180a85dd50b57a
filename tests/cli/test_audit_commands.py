"""`lint` and `cost`."""

import json
import re
from pathlib import Path

import pytest

from calltape.tracer.cost.report import report_of
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import cost_sums, writer
from calltape.tracer.store.queries import Filter
from tests import docs
from tests.replay.dialects import definition, stored
from tests.samples import routed, weather
from tests.support import ROOT, calltape, calltape_json, tool

SOUND = tool(
    "get_weather", "Use this when the user asks about weather.", city={"type": "string", "description": "城市"}
)
FLAWED = tool("get_weather", "查询天气。", units={"type": "string", "description": "单位：celsius 或 fahrenheit"})


def saved(value, name="tools.json"):
    Path(name).write_text(json.dumps(value, ensure_ascii=False), "utf-8")
    return name


def rules(*arguments, **options):
    return {advice["rule"] for advice in calltape_json("lint", *arguments, code=None, **options)["advice"]}


@pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "mcp"])
def test_a_flaw_is_found_in_every_form_of_file(form):
    assert "parameter-enum" in rules(saved({"tools": [definition(form, FLAWED)]}))


def test_a_file_saved_on_windows_or_piped_in_reads_as_a_clean_one():
    text = json.dumps([FLAWED], ensure_ascii=False, indent=2)
    Path("TOOLS.JSON").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert rules("TOOLS.JSON") == rules("-", input=text) == rules(saved([FLAWED]))


@pytest.mark.parametrize(
    ("tools", "options", "code"),
    [
        (SOUND, [], 0),
        (SOUND, ["--fail-on", "note"], 1),
        (FLAWED, [], 1),
        (FLAWED, ["--fail-on", "error"], 0),
        (FLAWED, ["--ignore", "parameter-enum:get_*"], 0),
    ],
)
def test_the_exit_code_follows_the_severity(tools, options, code):
    assert "1 tool: " in calltape("lint", saved(tools), *options, code=code).stdout


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"[{", "is not JSON"),
        (b"{}", "holds no tool definitions"),
        (b"[7]", "item 1 is not a tool definition"),
        (json.dumps([{**SOUND, "type": "Function"}]).encode(), "item 1 has the type 'Function'"),
        (json.dumps([SOUND], ensure_ascii=False).encode("gbk"), "is not UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(content, said):
    Path("tools.json").write_bytes(content)
    [line] = calltape("lint", "tools.json", code=2).stderr.splitlines()
    assert said in line


def test_functions_are_compared_without_being_run():
    Path("app.py").write_text("open('ran', 'w')\ndef get_weather(town): ...\n")
    assert "function-signature" in rules(saved([SOUND]), "--functions", "app.py")
    assert not Path("ran").exists()


def test_a_definition_stays_text_in_the_terminal():
    printed = calltape("lint", saved([tool("[red]a\x1b[2J")]), code=1).stdout
    assert r"[red]a\x1b[2J" in printed
    assert "\x1b" not in printed


def test_the_json_of_both_is_pinned():
    stored(weather("faulty", "bad_args", model="gpt-4o"))
    lint, cost = calltape_json("lint", code=1), calltape_json("cost")
    assert " ".join(lint) == "tools conversations ignored advice"
    assert " ".join(lint["advice"][0]) == "rule severity tool paths message remedy faults"
    assert " ".join(cost) == "conversations total models split growth loops unused_tools savings"
    assert " ".join(cost["total"]) == (
        "model rounds estimated_rounds unpriced_rounds input_tokens cached_tokens output_tokens dollars"
    )
    assert sum(cost["split"].values()) == cost["total"]["input_tokens"] == 800
    assert [unused["tool"] for unused in cost["unused_tools"]] == ["send_email"]


def test_an_unknown_model_has_no_price_until_the_manuals_setting_gives_one():
    stored(weather("own", model="my-model"))
    assert "no price" in calltape("cost").stdout
    Path("pyproject.toml").write_text(*docs.blocks("cost.md", "toml"), "utf-8")
    assert calltape_json("cost")["total"]["dollars"] == pytest.approx((800 * 0.4 + 40 * 1.2) / 1e6)


def test_the_manuals_commands_and_settings_work():
    stored(weather("sound", model="gpt-4o"))
    saved([SOUND])
    Path("app.py").write_text("def get_weather(city): ...\n")
    Path("pyproject.toml").write_text(*docs.blocks("lint.md", "toml"), "utf-8")
    codes = [calltape(*line, code=None).returncode for page in ("lint.md", "cost.md") for line in docs.commands(page)]
    assert codes == [1, 0, 0, 0, 0]
    assert "strict-off" not in rules()


def test_the_manual_lists_every_rule_with_its_severity():
    listed = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", (ROOT / "docs/lint.md").read_text("utf-8"), re.MULTILINE)
    assert listed == [(rule["rule"], rule["severity"]) for rule in calltape_json("lint", "--rules")]


def test_the_cost_of_a_model_is_that_of_its_own_rounds(store):
    Path("pyproject.toml").write_text(
        "[tool.calltape.prices]\nrouter = { input = 1, output = 1 }\nscripted = { input = 100, output = 100 }\n"
    )
    writer.add(store, [routed("both")])
    for model, dollars in (("router", 420e-6), ("scripted", 2 * 420e-4)):
        report = calltape_json("cost", "--model", model)
        assert [row["model"] for row in report["models"]] == [model]
        assert report["total"]["dollars"] == pytest.approx(dollars)
        diagnoser = Diagnoser(store)
        diagnoser.refresh()
        assert report_of(cost_sums.total(store, Filter(model=model))).total.dollars == pytest.approx(dollars)
    assert calltape_json("lint", "--model", "router")["tools"] == 0
