"""Masks secrets in text and in JSON. What was valid JSON stays valid, and what holds no secret stays byte for byte."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from calltape.tracer.capture import credentials, escapes
from calltape.tracer.capture.containment import warn_once
from calltape.tracer.capture.credentials import MASK, may_name_mcp_server
from calltape.tracer.errors import InputError
from calltape.tracer.formats.jsontext import dumps, loads, plain
from calltape.tracer.model import Failure, Json

Rule = str | re.Pattern[str] | Callable[[str], str]

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALARS = re.compile(rf'{_STRING}|".*|-?[0-9][0-9.eE+-]*', re.DOTALL)  # the last string may have been cut off
_REMEMBERED_KEYS = 32
_SHORT = 64  # characters; names and labels come again and again


class Redactor:
    """The built-in shapes, the keys that this process uses, and the user's rules."""

    def __init__(self, rules: Iterable[Rule] = (), has_clue: Callable[[bytes], bool] | None = None) -> None:
        """`has_clue` is a search for `credentials.ANY_CLUE`, where there is one quick enough to come first."""
        self._has_clue = has_clue
        self._rules = [_function_of(rule) for rule in rules]
        self._own_keys = tuple(credentials.keys_in_environment(os.environ))
        self._sent_keys: tuple[str, ...] = ()
        self._take_keys()

    def _take_keys(self) -> None:
        self._keys = (*self._own_keys, *self._sent_keys)
        self._raw_keys = [key.encode() for key in self._keys]
        self.label = functools.lru_cache(maxsize=256)(self.text)  # for a text that every round repeats, such as a URL
        self._short_literal = functools.lru_cache(maxsize=1024)(self._literal)

    def learn(self, key: str) -> None:
        """From now on this exact text is a secret. It is one long word, as `credentials` finds them."""
        if key not in self._keys:
            self._sent_keys = (*self._sent_keys, key)[-_REMEMBERED_KEYS:]
            self._take_keys()

    def suspects(self, text: str | bytes) -> bool:
        """False only where nothing in the text would be masked. It is quick."""
        data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")
        if self._rules:
            return True
        if self._has_clue and not self._has_clue(data):
            return any(map(data.__contains__, self._raw_keys))
        if escapes.may_be_in(data):
            data = escapes.undone(data.decode("latin-1")).encode("latin-1")
        return credentials.may_hold_one(data, self._raw_keys) or may_name_mcp_server(data)

    def text(self, text: str) -> str:
        if "\\" not in text and not self.suspects(text):
            return text
        masked = self._masked(text)
        if not text.lstrip().startswith(("{", "[")) or (masked == text and "\\" not in text) or not _is_json(text):
            return masked
        # Arguments and results are JSON in a string. There an escape can hide a secret, and a mask can break a number.
        if _is_json(masked):
            return self.json_text(masked)
        by_scalar = _SCALARS.sub(self._scalar, text)
        return by_scalar if by_scalar != text and self._masked(by_scalar) == by_scalar else masked

    def json_text(self, text: str) -> str:
        """Masks within each string and number of a JSON text, whole or cut off. A masked number becomes a string."""
        return _SCALARS.sub(self._scalar, text) if self.suspects(text) else text

    def piece(self, data: bytes) -> bytes:
        """One message, or one other member, of a request."""
        if not self.suspects(data):
            return data
        return self.document(data.decode("utf-8", "surrogatepass")).encode("utf-8", "surrogatepass")

    def document(self, text: str) -> str:
        """As `json_text`, for what a host and a provider send each other."""
        if may_name_mcp_server(text.encode("utf-8", "surrogatepass")):
            with suppress(ValueError):
                if credentials.mask_mcp_servers(value := loads(text)):
                    text = dumps(value).decode()
        return self.json_text(text)

    def value(self, value: Json) -> Json:
        if not self.suspects(plain(value)):
            return value
        text = dumps(value).decode()
        masked = self.json_text(text)
        return value if masked == text else loads(masked)

    def failure(self, failure: Failure) -> Failure:
        message, traceback = self.text(failure.message), self.text(failure.traceback)
        return replace(failure, message=message, traceback=traceback, state=self.value(failure.state))

    def _scalar(self, match: re.Match[str]) -> str:
        literal = match[0]
        return self._short_literal(literal) if len(literal) < _SHORT else self._literal(literal)

    def _literal(self, literal: str) -> str:
        if literal[0] != '"':
            return literal if (masked := self._masked(literal)) == literal else dumps(masked).decode()
        try:
            text = loads(literal)
        except ValueError:
            return self._masked(literal)
        return literal if (masked := self.text(text)) == text else dumps(masked).decode()

    def _secrets(self, text: str) -> Iterator[tuple[int, int]]:
        keys = map(re.escape, filter(text.__contains__, self._keys))
        shapes = (shape for clue, shape in credentials.SHAPES.items() if clue in text)
        return (match.span() for pattern in (*keys, *shapes) for match in re.finditer(pattern, text, flags=re.ASCII))

    def _masked(self, text: str) -> str:
        text = escapes.replace_behind(text, self._secrets, MASK)
        for key in self._keys:
            text = text.replace(key, MASK)
        for clue in filter(text.__contains__, credentials.SHAPES):
            text = re.sub(credentials.SHAPES[clue], MASK, text, flags=re.ASCII)
        for rule in self._rules:
            try:
                text = "".join([rule(text)])  # the join refuses anything but a string
            except Exception as error:
                warn_once(f"a redaction function failed with {type(error).__name__}, so its text is masked whole")
                return MASK
        return text


def _function_of(rule: Rule) -> Callable[[str], str]:
    if callable(rule):
        return rule
    try:
        pattern = re.compile(rule)
        matches_nothing = pattern.match("")
    except (re.error, TypeError) as error:
        raise InputError(f"The redaction pattern {rule!r} is not a regular expression: {error}") from None
    if matches_nothing:
        raise InputError(f"The redaction pattern {rule!r} matches empty text, so it would mask everywhere.")
    return lambda text: pattern.sub(MASK, text)


def _is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True
