"""Each example of docs/frameworks.md is recorded, shows its fault, and replays as the page says."""

import re
import shlex
from pathlib import Path

import pytest

from tests.frameworks import scripted
from tests.support import ROOT, calltape, calltape_json

pytestmark = pytest.mark.cold
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SECTIONS = (ROOT / "docs" / "frameworks.md").read_text("utf-8").split("\n## ")
EXAMPLES = {text.partition("\n")[0]: _BLOCK.findall(text) for text in _SECTIONS if "```diff" in text}


def test_the_page_has_an_example_of_each_framework():
    assert list(EXAMPLES) == ["LangChain", "LangGraph", "OpenAI Agents SDK", "Pydantic AI", "LlamaIndex", "smolagents"]


@pytest.mark.parametrize("framework", EXAMPLES)
def test_the_example_is_recorded_reproduced_and_fixed(framework, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", f"{model.url}/v1")
    model.respond, program = scripted.respond, Path("app.py")
    for language, text in EXAMPLES[framework]:
        if language == "python":
            program.write_text(text, "utf-8")
        elif language == "diff":
            old, new = ("".join(re.findall(rf"(?m)^[{sign}](.*\n)", text)) for sign in "-+")
            assert old in program.read_text("utf-8")
            program.write_text(program.read_text("utf-8").replace(old, new), "utf-8")
        else:
            for line in text.splitlines():
                _run(*line.split("    # "), model)


def _run(command, expected, model):
    arguments, requests = shlex.split(command)[1:], len(model.seen)
    if arguments[0] == "run":
        done = calltape(*arguments, code=None)
        [conversation] = calltape_json("list")
        assert "calltape: this version" not in done.stderr
        found = {finding["symptom"] for finding in conversation["findings"]}
        assert found == set(expected.split(", "))
    else:
        [conversation] = calltape_json("list")
        result = calltape_json(*(conversation["id"] if each == "ID" else each for each in arguments), code=None)
        assert (result["verdict"], len(model.seen)) == (expected, requests), result["reason"]
