"""What the commands that call a live model share: their options, and stating the calls before any is made."""

import signal
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from calltape.cli import console
from calltape.cli.options import option
from calltape.replay.live.client import Endpoint
from calltape.replay.live.request_edits import Changes
from calltape.tracer.errors import InputError
from calltape.tracer.lint.definition_files import read_definitions
from calltape.tracer.model import ToolDefinition

INTERRUPTED = 130
_LARGEST_PROMPT = 16 * 2**20  # characters
_BASE_URL = "The address of the model's API. Default: its SDK's variable, such as OPENAI_BASE_URL."
_KEY_ENV = "The variable that holds the key. Default: the SDK's, such as OPENAI_API_KEY, at its own address only."

change = partial(option, panel="Changes")
_endpoint = partial(option, panel="Endpoint")

Tools = Annotated[Path | None, change("--tools", "FILE", "Replace all tool definitions with those in this file.")]
Describe = Annotated[list[str] | None, change("--describe", "NAME=TEXT", "Give one tool another description.")]
System = Annotated[str | None, change("--system", "TEXT", "Use this system prompt.")]
SystemFile = Annotated[Path | None, change("--system-file", "FILE", "Read the system prompt from this UTF-8 file.")]
ToolChoice = Annotated[str | None, change("--tool-choice", "CHOICE", "Use auto, none, required, or a tool's name.")]
MaxTokens = Annotated[int | None, change("--max-tokens", "N", "Limit each reply to this many tokens.")]
Unset = Annotated[list[str] | None, change("--unset", "NAME", "Leave out a recorded setting, such as temperature.")]
BaseUrl = Annotated[str | None, _endpoint("--base-url", "URL", _BASE_URL)]
KeyEnv = Annotated[str | None, _endpoint("--key-env", "NAME", _KEY_ENV)]
MaxCalls = Annotated[int, _endpoint("--max-calls", "N", "Call the model at most this many times.")]
Timeout = Annotated[float, _endpoint("--timeout", "SECONDS", "How long to wait for one reply.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before calling the model.")]


def pairs(given: list[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or []:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise InputError(f"{option} takes {form}, not {text[:60]!r}.")
        if name.strip() in found:
            raise InputError(f"{option} names {name.strip()} twice.")
        found[name.strip()] = value
    return found


def changes_of(
    tools: Path | None, describe: list[str] | None, system: str | None, system_file: Path | None, choice: str | None
) -> Changes:
    if system is not None and system_file:
        raise InputError("Give --system or --system-file, not both.")
    return Changes(
        system=_prompt(system_file) if system_file else system,
        tools=_definitions(tools) if tools else None,
        descriptions=pairs(describe, "--describe", "NAME=TEXT"),
        tool_choice=choice,
    )


def _definitions(path: Path) -> list[ToolDefinition]:
    tools, _ = read_definitions(path)
    seen = set()
    for number, tool in enumerate(tools, 1):
        if not tool.name:
            raise InputError(f"{path}: tool {number} has no name.")
        if tool.kind != "provider" and (tool.namespace, tool.name) in seen:
            raise InputError(f"{path} defines {tool.name} twice.")
        seen.add((tool.namespace, tool.name))
    return tools


def _prompt(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_PROMPT + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from error
    if len(text) > _LARGEST_PROMPT:
        raise InputError(f"{path} is larger than {_LARGEST_PROMPT // 2**20} MB, the limit for a prompt.")
    return text.removesuffix("\n")


def announce(calls: str, models: Iterable[str], endpoint: Endpoint | None, notes: Iterable[str]) -> None:
    """States the calls that are about to be made. It uses standard error, so that JSON output stays clean."""
    key = f"with the key in {endpoint.key_variable}" if endpoint and endpoint.key else "without a key"
    where = f" at {endpoint}, {key}" if endpoint else ", at an address that is yet to be given"
    asked = ", ".join(filter(None, models)) or "the stored prompt's model"
    console.say(f"{calls} to {asked}{where}.", "bold", to=console.err)
    for note in filter(None, [*(endpoint.notes if endpoint else ()), *notes]):
        console.say(note, to=console.err)


def begin(yes: bool) -> None:
    """Asks first, where someone is there to answer. From here on SIGTERM keeps what there is, as Ctrl-C does."""
    if not yes and console.can_ask():
        typer.confirm("Make these calls?", abort=True, err=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
