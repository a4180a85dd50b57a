"""The secrets whose exact text this process knows: from its environment, its requests and what it has masked."""

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from calltape.tracer.redaction import json_escapes, masks, named_values
from calltape.tracer.redaction.json_escapes import Found
from calltape.tracer.redaction.secret_names import is_a_secret_variable, is_distinctive

_FROM_THE_ENVIRONMENT, _LEARNED = 256, 32  # how many are remembered
_LONGEST = 4096
_SHORT = 16  # a shorter one may be part of some other word or number
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9a-fA-F]{2}))"
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:([^\s/]+)@")


class _Secret:
    def __init__(self, text: str) -> None:
        self.text, self.clues = text, json_escapes.clues_of(text)

    def find(self, text: str) -> Iterator[Found]:
        if any(map(text.__contains__, self.clues)):
            pattern = json_escapes.any_spelling(self.text)
            if len(self.text) < _SHORT:
                pattern = (
                    f"{_WORD_START * _is_word(self.text[0])}{pattern}{'(?![A-Za-z0-9])' * _is_word(self.text[-1])}"
                )
            yield from (Found(*match.span(), self.text) for match in re.finditer(pattern, text))


class KnownSecrets:
    """Each change replaces a whole table, so other threads may go on reading."""

    def __init__(self) -> None:
        self._variables: dict[Any, Any] = {}
        self._own: dict[str, _Secret] = {}
        self._learned: dict[str, _Secret] = {}
        self._clues: list[bytes] = []
        self._passed_over: deque[str] = deque(maxlen=_FROM_THE_ENVIRONMENT)

    def read_environment(self) -> bool:
        """Takes in what has been set since the last call, as by load_dotenv(). Tells whether anything has."""
        # The dict behind `os.environ` compares in a microsecond or two, and `os.environ` itself in a hundred.
        now = getattr(os.environ, "_data", os.environ)
        if now == self._variables:
            return False
        now = dict(now)
        changed = [(os.fsdecode(name), os.fsdecode(value)) for name, value in now.items() - self._variables.items()]
        secrets = {secret: _Secret(secret) for name, value in changed for secret in secrets_in(name, value)}
        self._own = dict([*(self._own | secrets).items()][-_FROM_THE_ENVIRONMENT:])
        self._gather_clues()
        self._variables = now
        return True

    def learn(self, secret: str, prompt: bytes = b"") -> bool:
        """Adds a secret, and tells whether it is new.

        One that the model took from its `prompt` is passed over for good. It is stored in clear there, and to mask it
        from now on would only make later requests differ from earlier ones, which a replay could not follow.
        """
        if secret in self._learned or secret in self._own or secret in self._passed_over or not _can_be_sought(secret):
            return False
        if prompt and any(_Secret(secret).find(prompt.decode("utf-8", "replace"))):
            self._passed_over.append(secret)
            return False
        self._learned = dict([*self._learned.items(), (secret, _Secret(secret))][-_LEARNED:])
        self._gather_clues()
        return True

    def _gather_clues(self) -> None:
        self._clues = [clue.encode("utf-8", "surrogatepass") for secret in self._all() for clue in secret.clues]

    def _all(self) -> list[_Secret]:
        return [*self._own.values(), *self._learned.values()]

    def may_be_in(self, data: bytes) -> bool:
        return any(map(data.__contains__, self._clues))

    def find(self, text: str) -> Iterator[Found]:
        return (found for secret in self._all() for found in secret.find(text))


def secrets_in(name: str, value: str) -> list[str]:
    """Gives the value itself, and any password in it, as in a DATABASE_URL."""
    is_a_file = value.startswith(("/", "./")) and os.path.exists(value)  # noqa: PTH110 (Path raises for a long name)
    secrets = [value.strip()] if is_a_secret_variable(name, value) and not is_a_file else []
    secrets += map(unquote, _URL_PASSWORD.findall(value))
    if "=" in value or '"' in value:
        secrets += (found.secret for found in named_values.find(value))
    return list(filter(_can_be_sought, secrets))


def _can_be_sought(secret: str) -> bool:
    return len(secret) <= _LONGEST and is_distinctive(secret) and not masks.is_in(secret)


def _is_word(character: str) -> bool:
    return character.isascii() and character.isalnum()
