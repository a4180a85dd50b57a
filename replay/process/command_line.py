"""Takes a recorded command apart. A replay runs its program itself, so no option can start it without the player."""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint

# What starts a notebook's kernel or a prompt. Running it again would start another, and none of the user's code.
_SESSIONS = {
    *("ipykernel", "ipykernel_launcher", "colab_kernel_launcher", "spyder_kernels", "xpython_launcher", "marimo"),
    *("ipython", "ipython3", "bpython", "ptpython", "ptipython", "pydevconsole", "idlelib"),
}
_PROMPT_MODULES = ("asyncio", "code")


class Command(NamedTuple):
    options: list[str]  # those of the interpreter that a replay keeps
    kind: Literal["script", "module", "code"]
    program: str
    arguments: list[str]


def parse(command: Sequence[str]) -> Command:
    """Parses the arguments that follow `python`. Raises InputError where they name no program."""
    if not (parsed := program_of(command)):
        advice = "If your loop is defined there, move it to a module. " + hint("entry")
        raise InputError("The conversation was recorded in a notebook or at a prompt. " + advice)
    return parsed


def program_of(command: Sequence[str]) -> Command | None:
    """As `parse`, with None for an interactive session."""
    if not (parsed := _split(command)) or (parsed.kind == "module" and parsed.program in _PROMPT_MODULES):
        return None
    name = PureWindowsPath(parsed.program).name.partition(".")[0].lower()  # it takes either kind of slash
    return None if parsed.kind != "code" and name in _SESSIONS else parsed


def _split(command: Sequence[str]) -> Command | None:
    words, options = list(command), list[str]()
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        if word == "--check-hash-based-pycs":
            del words[:1]
        for place, letter in enumerate("" if word.startswith("--") else word[1:], 2):
            if letter == "O":
                options.append("-O")
            elif letter in "mcWX" and (value := word[place:] or (words.pop(0) if words else "")):
                if letter in "mc":
                    return Command(options, "module" if letter == "m" else "code", value, words)
                options += [f"-{letter}", value]
                break
    return Command(options, "script", words[0], words[1:]) if words and words[0] != "-" else None
