"""Masks secrets in text and in JSON.

What was valid JSON stays valid, what holds no secret stays byte for byte, and a mask is never masked again.
"""

import base64
import functools
import hashlib
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

from calltape.tracer.failsafe import warn_once
from calltape.tracer.jsontext import as_list, dumps, loads, loads_or, plain
from calltape.tracer.model import Failure, Json
from calltape.tracer.redaction import json_escapes, masks, named_values, patterns, user_key, user_rules
from calltape.tracer.redaction.json_escapes import Found
from calltape.tracer.redaction.known_secrets import KnownSecrets
from calltape.tracer.redaction.patterns import may_name_mcp_server
from calltape.tracer.redaction.secret_names import holds_a_secret, is_a_name, names_a_secret
from calltape.tracer.redaction.user_rules import Compiled
from calltape.tracer.redaction.user_rules import Rule as Rule

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALAR = rf'{_STRING}|".*|-?[0-9][0-9.eE+-]*'  # the last string may have been cut off
_STRINGS = rf"\[\s*+{_STRING}(?:\s*+,\s*+{_STRING})*+\s*+\]"
_SCALARS = re.compile(_SCALAR, re.DOTALL)
_MEMBERS = re.compile(rf"(?:(?P<name>{_STRING})(?P<colon>\s*+:\s*+))?(?P<value>{_SCALAR}|{_STRINGS})", re.DOTALL)
_COLON = re.compile(r"\s*+:")
# Without these numbers of an API's own, a stream could not be put together, nor a schema or a bill be read.
_STRUCTURAL = re.compile(
    r'"(?:(?:\w+_)?(?:index|tokens)|created(?:_at)?|sequence_number|multipleOf|(?:exclusiveM|m)(?:in|ax)imum'
    r'|(?:min|max)(?:Length|Items|Properties))"'
)
_WRAPPED = re.compile(rb'"\$type":"(?:bytes|dict|ordered_dict)"')  # values whose content or names JSON does not show
_SHORT = 64  # characters; names and labels come again and again
_SHORTEST_PIN, _SHORTEST_LEARNED = 4, 8
_MOST_PASSES = 4  # a mask can make a word's boundary, at which a rule then matches

# The request whose reply is being masked.
answering: ContextVar[bytes] = ContextVar("calltape_answering", default=b"")


class Redactor:
    """Masks by the built-in shapes and names, the secrets that this process knows, and the user's rules."""

    def __init__(self, rules: Iterable[Rule] = (), *, learns: bool = False) -> None:
        """One that `learns` goes on to mask a value that it has met under a secret's name wherever else it turns up."""
        self._learns = learns
        self._known, self._lessons = KnownSecrets(), 0
        self.rules: tuple[Compiled, ...] = ()
        self.label = functools.lru_cache(maxsize=256)(self.text)  # for a text that every round repeats, such as a URL
        self._short_literal = functools.lru_cache(maxsize=1024)(self._literal)
        self.add_rules(rules)

    def add_rules(self, rules: Iterable[Rule]) -> None:
        """Raises InputError for a bad rule, and then adds none."""
        merged = list(self.rules)
        for rule in map(user_rules.compiled, rules):
            if rule not in merged:
                merged.append(rule)
        self.rules = tuple(merged)
        self._fingerprints: list[str] | None = None
        self._forget_answers()

    @property
    def version(self) -> str:
        """Names the user's rules: it is the same in every process for the same rules, and empty for none."""
        described = "\n".join(map(user_rules.describe, self.rules))
        # It may be stored, so it must be as slow to guess from as a fingerprint is.
        return _slow_hash(described) if self.rules else ""

    @property
    def fingerprints(self) -> list[str]:
        """What a conversation keeps of the user's rules. Do not change the list."""
        if self._fingerprints is None:
            self._fingerprints = list(dict.fromkeys(map(user_rules.remember, self.rules)))
        return self._fingerprints

    @property
    def lessons(self) -> int:
        """Changes whenever it comes to mask something more."""
        return self._lessons

    def learn(self, secret: str) -> None:
        """Masks this exact text from now on, unless it is an ordinary word."""
        if self._known.learn(secret, answering.get()):
            self._forget_answers()

    def _forget_answers(self) -> None:
        self._lessons += 1
        self.label.cache_clear()
        self._short_literal.cache_clear()

    def suspects(self, text: str | bytes) -> bool:
        """Tells quickly whether anything in the text may be masked. It is never wrongly False."""
        if self._known.read_environment():
            self._forget_answers()
        return bool(self.rules) or self._may_hold_one(text)

    def _may_hold_one(self, text: str | bytes) -> bool:
        data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")
        if json_escapes.may_be_in(data):
            data = json_escapes.undone(data.decode("latin-1")).encode("latin-1")
        return patterns.may_hold_one(data) or self._known.may_be_in(data)

    def text(self, text: str) -> str:
        return self._thoroughly(self._text, text) if self.suspects(text) else text

    def piece(self, data: bytes) -> bytes:
        """Masks one message, or one other member, of a request."""
        if not self.suspects(data) or data[:1].isdigit():  # a number is a setting, such as max_tokens
            return data
        return self.document(data.decode("utf-8", "surrogatepass")).encode("utf-8", "surrogatepass")

    def document(self, text: str) -> str:
        """Masks within each value of a request or a response, whole or cut off. The API's own numbers stay."""
        if not self.suspects(text):
            return text
        if may_name_mcp_server(text.encode("utf-8", "surrogatepass")):
            with suppress(ValueError):
                if patterns.mask_mcp_servers(value := loads(text)):
                    text = dumps(value).decode()
        return self._thoroughly(functools.partial(_MEMBERS.sub, self._member_of_document), text)

    def value(self, value: Json) -> Json:
        """Masks plain or tagged JSON."""
        if _WRAPPED.search(data := plain(value)):
            data = plain(value := self._wrapped(value))
        if not self.suspects(data):
            return value
        text = json.dumps(value, ensure_ascii=False)  # spaced as a model writes it, for a rule that looks at names
        masked = self._thoroughly(self._scalars, text)
        for rule in self.rules:
            masked = self._apply(rule, masked, is_json=True) if isinstance(rule, re.Pattern) else masked
        return value if masked == text else loads(masked)

    def failure(self, failure: Failure) -> Failure:
        state = self.value(failure.state)
        return replace(failure, message=self.text(failure.message), traceback=self.text(failure.traceback), state=state)

    def whole(self, secret: str) -> str:
        """Masks all of a text that is known to be a secret."""
        start = len(named_values.scheme_of(secret))
        return self._replaced(secret, [Found(start, len(secret), secret[start:], named=True)])

    def _thoroughly(self, mask: Callable[[str], str], text: str) -> str:
        """Masks again if a secret was learned, since one from the end of a text may also stand at its start."""
        lessons = self._lessons
        masked = mask(text)
        return masked if lessons == self._lessons else mask(masked)

    def _text(self, text: str) -> str:
        is_json = text.lstrip().startswith(("{", "[")) and loads_or(text, None) is not None
        if not is_json:
            return self._prose(text)
        # Arguments and results are JSON in a string. There an escape can hide a secret, and a mask can break a number.
        text = self._scalars(text)
        for rule in self.rules:  # one may look at a member's name, too
            text = self._apply(rule, text, is_json=True)
        return text

    def _prose(self, text: str) -> str:
        rules = self.rules
        for _ in range(_MOST_PASSES):
            before = text
            if self._may_hold_one(text):
                text = self._replaced(text, json_escapes.find_behind(text, self._secrets))
            for rule in rules:
                text = self._apply(rule, text)
            if text == before:
                break
            rules = tuple(rule for rule in rules if isinstance(rule, re.Pattern))  # a function might never settle
        return text

    def _secrets(self, text: str) -> Iterator[Found]:
        yield from named_values.find(text)
        yield from self._known.find(text)
        for clue in filter(text.__contains__, patterns.SHAPES):
            yield from _matches(re.compile(patterns.SHAPES[clue], re.ASCII), text)

    def _scalars(self, text: str) -> str:
        return _MEMBERS.sub(self._member, text)

    def _member_of_document(self, member: re.Match[str]) -> str:
        is_structural = member["name"] and member["value"][0] not in '"[' and _STRUCTURAL.fullmatch(member["name"])
        return member[0] if is_structural else self._member(member)

    def _member(self, member: re.Match[str]) -> str:
        label, value = member["name"], member["value"]
        name = _decoded(label) or "" if label else ""
        if value[0] == "[":
            value = _SCALARS.sub(lambda item: self._item(name, item[0]), value)
        else:
            value = self._scalar(self._under(name, value) if names_a_secret(name) else value)
        return f"{self._scalar(label)}{member['colon']}{value}" if label else value

    def _item(self, name: str, literal: str) -> str:
        may_be_secret = names_a_secret(name) and named_values.stands_alone(_decoded(literal) or "")
        return self._scalar(self._under(name, literal) if may_be_secret else literal)

    def _under(self, name: str, literal: str) -> str:
        """Masks a JSON scalar if its name says that it is a secret."""
        if literal[0] != '"':
            is_a_pin = literal.isdigit() and len(literal) >= _SHORTEST_PIN and holds_a_secret(name, literal)
            return self._whole_literal(literal) if is_a_pin else literal
        if (text := _decoded(literal)) is None:  # it is cut off
            return '"' + self.whole(literal[1:]) if holds_a_secret(name, literal[1:]) else literal
        return self._whole_literal(literal) if holds_a_secret(name, text) else literal

    def _whole_literal(self, literal: str) -> str:
        if (text := _decoded(literal)) is None:
            return self._replaced(literal, [Found(0, len(literal), literal, '"')])
        return literal if (masked := self.whole(text)) == text else dumps(masked).decode()

    def _scalar(self, literal: str) -> str:
        return self._short_literal(literal) if len(literal) < _SHORT else self._literal(literal)

    def _literal(self, literal: str) -> str:
        if not (self.rules or self._may_hold_one(literal)):
            return literal
        if literal[0] != '"':
            if (masked := self._prose(literal)) == literal:
                return literal
            return self._whole_literal(literal) if masks.is_in(masked) else dumps(masked).decode()
        if (text := _decoded(literal)) is None:
            return self._prose(literal)
        return literal if (masked := self._text(text)) == text else dumps(masked).decode()

    def _wrapped(self, value: Json, name: str = "") -> Json:
        """Masks inside the tagged values that hold bytes, or a mapping as a list of pairs."""
        if isinstance(value, list):
            return [self._wrapped(item) for item in value]
        if not isinstance(value, dict):
            return self.whole(value) if isinstance(value, str) and holds_a_secret(name, value) else value
        with suppress(ValueError, TypeError):  # bytes that are no text, or a malformed record
            if value.get("$type") == "bytes":
                text = base64.b64decode(value.get("value", "")).decode()
                masked = self.text(self._wrapped(text, name))
                return value if masked == text else {**value, "value": base64.b64encode(masked.encode()).decode()}
            if value.get("$type") in ("dict", "ordered_dict"):
                pairs = [[key, self._wrapped(item, str(key))] for key, item in as_list(value.get("value"))]
                return {**value, "value": pairs}
        return {key: self._wrapped(item, key) for key, item in value.items()}

    def _apply(self, rule: Compiled, text: str, *, is_json: bool = False) -> str:
        if not isinstance(rule, re.Pattern):
            return _by_function(rule, text)
        if not rule.search(json_escapes.all_undone(text)):
            return text
        found = json_escapes.find_behind(text, functools.partial(_matches, rule), every=True)
        if not is_json:
            return self._replaced(text, found)
        # Each string has been searched already, so a match that starts with the n of an escaped line end is none.
        return self._touched_values(text, [each for each in found if text[each.start - 1] != "\\"])

    def _touched_values(self, text: str, found: list[Found]) -> str:
        """Masks the values of a JSON text that matches reach into, as that of `"ssn": "[^"]+"`, and keeps its frame."""
        starts, ends = [each.start for each in found], [each.end for each in found]

        def masked(scalar: re.Match[str]) -> str:
            start, end = scalar.span()
            touching = found[bisect_right(ends, start) : bisect_left(starts, end)]
            if not touching or _COLON.match(text, end):
                return scalar[0]
            if start < touching[0].start and touching[-1].end < end:
                inside = [each._replace(start=each.start - start, end=each.end - start) for each in touching]
                if _decoded(literal := self._replaced(scalar[0], inside)) is not None:
                    return literal
            return self._whole_literal(scalar[0])

        return _SCALARS.sub(masked, text)

    def _replaced(self, text: str, found: Iterable[Found]) -> str:
        parts, done = [], 0
        hidden = filter(self._hides, _outside_masks(text, found))
        for each in sorted(hidden, key=lambda each: (each.start, -each.end)):
            if each.start >= done:
                mask = masks.tagged(self._tag(each.secret), number=bool(each.quote))
                parts += [text[done : each.start], each.quote, mask, each.quote]
            done = max(done, each.end)
            if each.named and self._learns and _is_worth_learning(each.secret):
                self.learn(each.secret)
        return "".join([*parts, text[done:]])

    def _hides(self, found: Found) -> bool:
        """Tells whether to mask this secret. A replay leaves some as they are."""
        return True

    def _tag(self, secret: str) -> str:
        return user_key.tag(self._key, secret)

    @functools.cached_property
    def _key(self) -> bytes:
        return user_key.current()


def _is_worth_learning(secret: str) -> bool:
    """Tells whether to mask a secret everywhere. For a phrase or a name, that would wreck messages and schemas."""
    return len(secret) >= _SHORTEST_LEARNED and " " not in secret and not is_a_name(secret)


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[Found]:
    return (Found(*match.span(), match[0]) for match in pattern.finditer(text) if match[0])


def _outside_masks(text: str, found: Iterable[Found]) -> Iterator[Found]:
    """Gives the parts of each secret that are not masked yet."""
    spans = [mask.span() for mask in masks.PATTERN.finditer(text)] if masks.is_in(text) else []
    ends = [end for _, end in spans]
    for each in found:
        start, index = each.start, bisect_right(ends, each.start)
        while index < len(spans) and spans[index][0] < each.end:
            if start < spans[index][0]:
                yield Found(start, spans[index][0], text[start : spans[index][0]])
            start, index = ends[index], index + 1
        if start < each.end:
            yield each if start == each.start else Found(start, each.end, text[start : each.end])


def _by_function(function: Callable[[str], str], text: str) -> str:
    """Applies a user's function. One that would change a mask gets only the text between the masks."""
    try:
        made = masks.PATTERN.findall(text)
        if all(function(mask) == mask for mask in set(made)):
            return "".join([function(text)])  # the join refuses anything but a string
        between = [part and function(part) for part in masks.PATTERN.split(text)]
        return "".join(part + mask for part, mask in zip(between, [*made, ""], strict=True))
    except Exception as error:
        warn_once(f"a redaction function failed with {type(error).__name__}, so its text is masked whole")
        return masks.tagged(user_key.tag(user_key.current(), text))


@functools.lru_cache(maxsize=16)
def _slow_hash(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode("utf-8", "surrogatepass"), b"calltape rules", 10_000, 8).hex()


def _decoded(literal: str) -> str | None:
    """Gives the text of a JSON string, or None for a number and for a string that is cut off."""
    text = loads_or(literal, None)
    return text if isinstance(text, str) else None
