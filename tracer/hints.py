"""Lets a message say what the user can do next, without knowing whether they use the terminal, a page or Python.

    raise InputError(f"There is no file {script}. " + hint("entry"))

Such a message is a string that is worded for Python callers, and each other front end passes it through `worded` with
its own table. Join it to other text with `+`: an f-string would keep the words and lose the hint.
"""

from collections.abc import Callable, Mapping

Part = str | tuple[str, str]  # text, or a hint: a key of the tables, and the value that its words quote

PYTHON = {
    "allow": "To let the tool really run, pass allow=[{!r}].",
    "allow_io": "If that is harmless, pass allow_io=[{!r}].",
    "api": "Choose the API whose conversations are asked.",
    "base_url": "Give its base URL, or set {}.",
    "change": "Change the tools, the prompt or the model.",
    "db": "To use another store, pass db= or set CALLTAPE_DB.",
    "entry": 'Name the function to run with entry="module:function".',
    "header": 'If it needs credentials, pass headers={{"{}": ...}}.',
    "ids": "calltape.frames.conversations() lists the ids.",
    "key": "Give the key separately.",
    "lint_rules": "The manual's page on lint lists the rules.",
    "live_model": "Try the change on a live model with the command `calltape fork` or `calltape try`.",
    "max_calls": "Raise the cap to include more.",
    "model": "Name the model to ask.",
    "move_store": "To move a store, export it and import the result.",
    "no_sandbox": "To replay without one, so that what your code writes is real, pass sandbox=False, or set "
    "sandbox = false under [tool.calltape.replay] in pyproject.toml.",
    "reply_timeout": "If the model needs more time, give the endpoint a larger timeout.",
    "timeout": "If it needs more time, pass a larger timeout=.",
    "tool_choice": "Give another tool choice.",
    "tools": "Give the definitions as the tools of the change.",
    "what_to_run": 'Name the function to run with entry="module:function", or a script with command=["app.py"].',
}


class Hinted(str):
    """A message that remembers which of its parts are hints."""

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> "Hinted":
        message = super().__new__(cls, _joined(parts, PYTHON))
        message.parts = parts
        return message

    def __str__(self) -> str:
        return self  # so that `str(error)` keeps the hints

    def __add__(self, other: str) -> "Hinted":
        return Hinted(*self.parts, *parts_of(other))

    def __radd__(self, other: str) -> "Hinted":
        return Hinted(other, *self.parts)


def hint(action: str, value: str = "") -> Hinted:
    return Hinted((action, value))


def parts_of(message: str) -> tuple[Part, ...]:
    return message.parts if isinstance(message, Hinted) else (message,)


def worded(message: str, words: Mapping[str, str]) -> str:
    """Gives the message as plain text, with its hints in one front end's words."""
    return _joined(parts_of(message), words)


def masked_message(message: str, mask: Callable[[str], str]) -> Hinted:
    """Masks the secrets in a message's text and in its hints' values."""
    return Hinted(*(mask(part) if isinstance(part, str) else (part[0], mask(part[1])) for part in parts_of(message)))


def _joined(parts: tuple[Part, ...], words: Mapping[str, str]) -> str:
    return "".join(part if isinstance(part, str) else words[part[0]].format(part[1]) for part in parts)
