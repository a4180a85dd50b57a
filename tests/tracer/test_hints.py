"""A hint survives all that a message goes through, and each front end has its own words for it."""

import ast
import copy
import pickle
import re

import pytest

from calltape.cli.hints import TERMINAL
from calltape.dashboard.ui import markup
from calltape.dashboard.ui.hints import DASHBOARD
from calltape.tracer.errors import InputError
from calltape.tracer.hints import PYTHON, hint, masked_message, worded
from tests.support import ROOT

MESSAGE = "Your code runs {x}. " + hint("allow", "send_email")


def test_each_front_end_names_its_own_way_out():
    assert MESSAGE == "Your code runs {x}. To let the tool really run, pass allow=['send_email']."
    assert worded(MESSAGE, TERMINAL) == "Your code runs {x}. To let the tool really run, give --allow send_email."
    for shown in (markup.notice(MESSAGE), markup.note(MESSAGE), markup.line(MESSAGE)):
        assert "choose send_email under" in str(shown)


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda message: str(InputError(message)),
        lambda message: "Before. " + message + " After. " + hint("entry"),
        lambda message: pickle.loads(pickle.dumps(message)),
        copy.deepcopy,
    ],
)
def test_a_hint_survives(passed_on):
    assert "--allow send_email" in worded(passed_on(MESSAGE), TERMINAL)


def test_masking_reaches_the_text_and_the_value():
    masked = masked_message(
        "It connects to hunter2. " + hint("allow_io", "hunter2"), lambda text: text.replace("hunter2", "*")
    )
    assert worded(masked, TERMINAL) == "It connects to *. If that is harmless, give --allow-io *."
    assert "hunter2" not in masked


def test_every_hint_has_words_in_every_front_end():
    assert TERMINAL.keys() == DASHBOARD.keys() == PYTHON.keys()
    for action in PYTHON:
        quotes_its_value = {"VALUE" in worded(hint(action, "VALUE"), words) for words in (TERMINAL, DASHBOARD, PYTHON)}
        assert len(quotes_its_value) == 1, action


def test_no_text_outside_the_terminal_names_one_of_its_flags():
    """Any of these texts may reach a page or a Python caller, so it must give its advice as a hint."""
    flags = set(re.findall(r" (--[\w-]+)", (ROOT / "tests/released/surface.txt").read_text("utf-8")))
    files = [file for name in ("tracer", "replay", "dashboard") for file in (ROOT / name).rglob("*.py")]
    named = set()
    for file in (file for file in files if file.parent != ROOT / "dashboard/server"):  # it prints to the terminal
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        named |= {(file.name, word) for text in texts for word in re.findall(r"--[\w-]+", text) if word in flags}
    assert ("--allow" in flags, named) == (True, set())
