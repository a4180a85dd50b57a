"""docs/api.md lists every public name, with the signature and the members that it has today."""

import dataclasses
import inspect
import re
import typing

import pytest

from calltape import frames, replay, tracer
from calltape.tracer.guard.loop import Answer
from calltape.tracer.store import writer
from calltape.tracer.store.connect import open_store
from tests import docs
from tests.support import ROOT, asks, call, chat_log, result, says, user

MODULES = (tracer, replay, frames)
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]
# Members that serve calltape itself. Listing one on the page would promise it to users.
INTERNAL = {
    "Conversation": {"opening"},
    "Difference": {"steps", "ignore", "as_json"},
    "Failure": {"state"},
    "Scope": {
        "entry",
        "functions",
        "user_fingerprint",
        "rule_fingerprints",
        "source_hashes",
        "tool_hashes",
        "left",
        "caught",
        "fork_ending",
        "http",
        "startup_http",
        "web_requests",
        "mcp",
    },
    "ToolRun": {"via", "envelope"},
}


def listed(title):
    """The names and signatures in the first column of the table under a heading."""
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    section = re.search(rf"(?ms)^#+ {re.escape(title)}\n(.*?)(?=^#|\Z)", page)
    assert section, f"docs/api.md has no section for {title}"
    return {name for cell in re.findall(r"(?m)^\| (`.*?`) \|", section[1]) for name in re.findall("`(.*?)`", cell)}


def signature(name, function):
    """As the page writes it: without `self` and annotations, and with `...` for a default that is long or private."""

    def plain(parameter):
        is_shown = parameter.default is parameter.empty or re.fullmatch(r"[^<]{1,20}", repr(parameter.default))
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_shown else ...)

    parameters = [plain(one) for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def members(kind):
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    public = {name for name in {*fields, *vars(kind)} if not name.startswith("_")} - INTERNAL.get(kind.__name__, set())
    methods = {name for name in public - fields if inspect.isfunction(vars(kind)[name])}
    return public - methods, {signature(name, vars(kind)[name]) for name in methods}


def handed_out(hint):
    """The dataclasses that a type is or holds, through its public fields."""
    found = {kind for argument in typing.get_args(hint) for kind in handed_out(argument)}
    if dataclasses.is_dataclass(hint):
        attributes, _ = members(hint)
        hints = [inner for name, inner in typing.get_type_hints(hint).items() if name in attributes]
        found |= {hint, *(kind for inner in hints for kind in handed_out(inner))}
    return found


CLASSES = {kind for value in [*EXPORTED, Answer] if inspect.isclass(value) for kind in {value, *handed_out(value)}}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_each_function_is_listed_with_its_signature(module):
    functions = [name for name in module.__all__ if not inspect.isclass(getattr(module, name))]
    assert listed(module.__name__) == {signature(name, getattr(module, name)) for name in functions}


@pytest.mark.parametrize("kind", sorted(CLASSES, key=str), ids=lambda kind: kind.__name__)
def test_each_class_is_listed_with_its_members(kind):
    attributes, methods = members(kind)
    if kind in (tracer.Toolbox, tracer.ToolLoop):
        attributes = {signature(kind.__name__, kind)}
    elif kind is tracer.LimitReached:
        attributes = set(vars(kind("loop", "")))
    assert listed(kind.__name__) == attributes | methods


def test_the_types_inside_a_conversation_are_among_those_checked():
    assert {"Round", "Message", "ToolCall", "Usage", "Difference"} <= {kind.__name__ for kind in CLASSES}


def test_the_example_reads_a_conversation(capsys):
    log = chat_log(user("Oslo?"), asks(call("a", "get_weather", {"city": "Oslo"})), result("b", "Snow"), says("Snow."))
    with open_store(None, create=True) as store:
        writer.add(store, [log])
    exec("\n".join(docs.examples("api.md")).replace("ID", log.id), {})
    assert capsys.readouterr().out.startswith('1 get_weather {"city": "Oslo"} Snow\nid_mismatch ')
