"""Masks what replayed code does in the way that its tapes were masked, so that the two can be compared.

A tape may be older than a rule, or than a built-in name. It is served as it is, and what it holds in clear is left in
clear on the other side too. So no new rule changes a verdict, and your code gets no mask that it did not get before.
"""

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from calltape.tracer.jsontext import dumps, loads, plain
from calltape.tracer.model import Json, Recording, Scope
from calltape.tracer.redaction import json_escapes, masks
from calltape.tracer.redaction.json_escapes import Found
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.redaction.user_rules import Compiled

_DIGITS = re.compile("[0-9]+")
_BASE = 36  # a tag's letters are read as digits


class TapeRedactor(Redactor):
    def __init__(self, tapes: list[Recording]) -> None:
        self._tapes = tapes
        self._survey: _Survey | None = None
        self._tags: dict[str, str] = {}  # by the number that was served in a mask's place
        self.with_real_paths: Callable[[str], str] | None = None  # where the program runs in a copy of its project
        super().__init__(learns=True)

    def piece(self, data: bytes) -> bytes:
        if self.with_real_paths:
            data = self.with_real_paths(data.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
        return super().piece(data)

    def value(self, value: Json) -> Json:
        if self.with_real_paths and (real := self.with_real_paths(text := json.dumps(value))) != text:
            value = json.loads(real)
        return super().value(value)

    @property
    def fingerprints(self) -> list[str]:
        return []  # a replay is never stored

    def with_numbers(self, value: Json) -> Json:
        """Puts a made-up number in place of each masked one, so that code which needs a number still runs."""
        if masks.START.encode() not in plain(value):
            return value
        text = dumps(value).decode()
        return value if (restored := self.text_with_numbers(text)) == text else loads(restored)

    def text_with_numbers(self, text: str) -> str:
        return masks.NUMBER.sub(self._number, text) if masks.is_in(text) else text

    def _number(self, mask: re.Match[str]) -> str:
        self._tags[number := str(int(mask["tag"], _BASE))] = mask["tag"]
        self._short_literal.cache_clear()
        return number

    def _may_hold_one(self, text: str | bytes) -> bool:
        return bool(self._tags) or super()._may_hold_one(text)

    def _secrets(self, text: str) -> Iterator[Found]:
        yield from super()._secrets(text)
        yield from (Found(*number.span(), number[0]) for number in _DIGITS.finditer(text) if number[0] in self._tags)

    def _forget_answers(self) -> None:
        self._survey = None
        super()._forget_answers()

    def _surveyed(self) -> "_Survey":
        """Looks through the tapes, but only once there is something to mask."""
        if (survey := self._survey) is None:
            survey = self._survey = _Survey(self)
        return survey

    def _hides(self, found: Found) -> bool:
        return found.secret not in self._surveyed().in_clear

    def _apply(self, rule: Compiled, text: str, *, is_json: bool = False) -> str:
        masked = super()._apply(rule, text, is_json=is_json)
        if masked == text or id(rule) not in (survey := self._surveyed()).newer_rules:
            return masked
        # The rule may also have been widened, and have masked part of this text on the tape.
        texts = survey.texts[id(rule)]
        return masked if masks.untagged(masked) in texts and masks.untagged(text) not in texts else text

    def _tag(self, secret: str) -> str:
        return self._tags.get(secret) or super()._tag(secret).upper()

    @functools.cached_property
    def _key(self) -> bytes:
        return os.urandom(32)  # not the user's, so that a verdict is the same on every machine


class _Survey(Redactor):
    """Masks nothing, and notes what today's masking would change on the tapes."""

    def __init__(self, owner: TapeRedactor) -> None:
        from calltape.tracer.redaction import masking

        super().__init__(owner.rules)
        self._known = owner._known
        self.in_clear: set[str] = set()
        self.newer_rules: set[int] = set()  # both are by the rule's id
        self.texts: defaultdict[int, set[str]] = defaultdict(set)
        for tape in owner._tapes:
            self.value([tape.scope.functions, tape.scope.mcp, tape.scope.entry and tape.scope.entry.arguments])
            scope = Scope(http=tape.scope.http, web_requests=tape.scope.web_requests)
            scope.startup_http = tape.scope.startup_http if tape is owner._tapes[0] else []
            masking.masked_once(replace(tape, scope=scope), self)

    def _hides(self, found: Found) -> bool:
        self.in_clear.add(found.secret)
        return False

    def _apply(self, rule: Compiled, text: str, *, is_json: bool = False) -> str:
        self.texts[id(rule)].add(masks.untagged(text))
        if isinstance(rule, re.Pattern):
            is_newer = any(map(rule.search, masks.PATTERN.split(json_escapes.all_undone(text))))
            super()._apply(rule, text, is_json=is_json)
        else:
            is_newer = super()._apply(rule, text) != text
        if is_newer:
            self.newer_rules.add(id(rule))
        return text
