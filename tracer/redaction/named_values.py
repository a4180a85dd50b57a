"""Finds secrets by the names that stand before them in any text: cut-off JSON, a Python repr, a query or a form."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from urllib.parse import quote, unquote, unquote_plus

from calltape.tracer.jsontext import loads
from calltape.tracer.redaction import json_escapes
from calltape.tracer.redaction.json_escapes import Found
from calltape.tracer.redaction.secret_names import QUALIFIER, STEMS, SUFFIX, holds_a_secret, is_distinctive

_NAME_END = (  # compiled on first use, which most programs never come to
    rf"""(?ia)(?P<stem>(?:{"|".join(map(json_escapes.any_spelling, STEMS))}){SUFFIX})"""
    r"""(?P<quote>\\*+["']|)(?:\]|%5d|\*\*|`)?"""  # Markdown may set off the name and the value
    r"""(?P<sign>[ \t]*+(?:=>|[:=：])(?:\*\*(?= ))?[ \t]*+`?|>| )"""
)
_LONGEST_HEAD = 64
_QUOTED_HEAD = re.compile(r"""[^"']*""")  # both are matched backwards
_BARE_HEAD = re.compile(r"(?i: (?:ipa|ssecca|terces)\b)|[A-Za-z0-9_%-]*")  # also "API key" and "access token"
_OPENING = re.compile(r"""(?:\s|\\++[nrt])*+(?P<list>\[\s*+)?[bu]?(?P<slashes>\\*+)(?P<quote>["'])""")
_NEXT_ITEM = re.compile(r"""\s*+,\s*+(?P<slashes>\\*+)(?P<quote>["'])""")
_CLOSING = {mark: re.compile(rf"(?<!\\)(\\*+){mark}|\n|(?<!\\)\\*+\Z") for mark in "\"'"}
_NOT_JSON, _AS_JSON = re.compile(r'\\.|"'), {"\\'": "'", '"': '\\"'}  # how a string in single quotes differs
_NUMBER = re.compile(r"[0-9]{4,}+(?![.\w])")
_PARAMETER = re.compile(r"""(?>(?:[^\s&"'\\<>，。；]++|\\++u[0-9a-fA-F]{4})*)""")
_SCHEME = re.compile("(?i:(?:Bearer|Basic|Token|ApiKey|Bot) )?")
_ELEMENT = re.compile(r"[^\s<>]*+(?=</)")
# Printable ASCII, but for quotes, angle brackets, the semicolon and the backslash.
_SETTING = re.compile(rf"""{_SCHEME.pattern}[!#-&(-:=?-\[\]-_a-~]*+""")
_NEXT_SETTING = re.compile(r"[ ;][A-Za-z_]{1,32}=")
_CODE = re.compile(r"[=$]|[\w.]*[(\[{]|[A-Za-z_.]*\Z")  # a variable, a call or a type
_AFTER_A_STRING = tuple(" ,)]}+;")  # the quote before one of these ended a string, as in input("Password: ")


# The quick search reads UTF-8 in lower case. Of a Chinese name it knows the last character, in three spellings.
_LAST = sorted({stem[-1] for stem in STEMS if not stem.isascii()})
_IN_ASCII = tuple(stem + (QUALIFIER if stem == "token" else SUFFIX) for stem in STEMS if stem.isascii())  # no "tokens"
_IN_UTF8 = tuple("".join(map(r"\x{:02x}".format, each.encode())) + SUFFIX for each in _LAST)
_IN_JSON = tuple(f"u{ord(each):04x}{SUFFIX}" for each in _LAST)
_IN_A_URL = tuple(quote(each).lower() + SUFFIX for each in _LAST)
_SIGN = r"""(?:[\\"'\]\snrt*`]|%5d)*(?:[:=>]|\xef\xbc\x9a|uff1a)"""
_NO_STRING = r'(?!": ?(?:null|\{))'
_OPTION = re.compile(rf"--(?:[a-z][a-z0-9_-]{{0,30}})?(?:{'|'.join(_IN_ASCII)}) ".encode())


def may_be_in(data: bytes) -> bool:
    """Tells quickly whether a name that holds a secret may stand before a value. It is never wrongly False."""
    data = data.lower()
    return (
        _has_one(_IN_ASCII, data)
        or _OPTION.search(data) is not None
        or (not data.isascii() and _has_one(_IN_UTF8, data))
        or (data.find(b"\\u") >= 0 and _has_one(_IN_JSON, data))
        or (ord("%") in data and _has_one(_IN_A_URL, data))
    )


def _has_one(endings: tuple[str, ...], data: bytes) -> bool:
    return any(map(re.Pattern.search, _patterns(endings), repeat(data)))


@functools.cache
def _patterns(endings: tuple[str, ...]) -> list[re.Pattern[bytes]]:
    """Compiles one pattern a word. To seek each in turn is several times faster than one search for any."""
    return [re.compile((ending + _NO_STRING + _SIGN).encode()) for ending in endings]


def find(text: str) -> Iterator[Found]:
    position = 0
    while label := re.compile(_NAME_END).search(text, position):
        before = text[max(0, label.start() - _LONGEST_HEAD) : label.start()][::-1]
        head = _matched(_QUOTED_HEAD if label["quote"] else _BARE_HEAD, before)
        name = json_escapes.all_undone(unquote(head[::-1] + label["stem"]))
        position = label.end()
        for found, may_be_secret in _values(text, label, name, before[len(head) :][:1]):
            if may_be_secret and holds_a_secret(name, found.secret):
                scheme = len(scheme_of(found.secret))
                yield found._replace(start=found.start + scheme, secret=found.secret[scheme:])
                position = found.end
            elif found.end - found.start > _LONGEST_HEAD:  # to look into it again would take quadratic time
                position = found.end


def _values(text: str, label: re.Match[str], name: str, lead: str) -> Iterator[tuple[Found, bool]]:
    """Gives each value after a name, and whether its place lets it be a secret. `lead` stands before the name."""
    start, is_member, is_assigned = label.end(), bool(label["quote"]), "=" in label["sign"]
    if label["sign"] == ">":
        value = _matched(_ELEMENT, text, start) if lead == "<" else ""
        yield Found(start, start + len(value), value, named=True), True
    elif label["sign"] == " " and (is_member or not name.startswith("--")):
        return  # only a command's option has no more than a space before its value
    elif opening := _OPENING.match(text, start):
        in_list = bool(opening["list"])
        while opening:
            found, after = _string(text, opening)
            is_a_string = is_member or not found.secret.startswith(_AFTER_A_STRING)
            is_plain = (is_member or is_assigned) and not in_list
            yield found, is_a_string and (is_plain or stands_alone(found.secret))
            opening = _NEXT_ITEM.match(text, after) if in_list else None
    elif is_member:
        if number := _NUMBER.match(text, start):
            yield Found(start, number.end(), number[0], label["quote"], named=True), True
    elif label["sign"] == "=" and (parameter := _parameter(text, start, lead)):
        yield Found(start, start + len(parameter), json_escapes.all_undone(unquote_plus(parameter)), named=True), True
    else:
        value = _matched(_SETTING, text, start).rstrip(".,)}")
        is_in_a_connection_string = lead == ";" or bool(_NEXT_SETTING.match(text, start + len(value)))
        is_a_setting = label["sign"] == "=" and value.isalnum() and (name.isupper() or is_in_a_connection_string)
        is_literal = is_a_setting or (not _CODE.match(value) and (is_assigned or stands_alone(value)))
        yield Found(start, start + len(value), value, named=True), is_literal


def stands_alone(value: str) -> bool:
    """Tells a secret from a remark such as "is required", where either may follow its name."""
    value = value.removeprefix(scheme_of(value))
    if value.startswith(("http://", "https://", "--")):  # as in "Reset your password: https://…"
        return False
    return " " not in value and value.isascii() and not value.isalpha() and is_distinctive(value)


def scheme_of(value: str) -> str:
    """Gives the start of a header's value that is no part of the secret, such as "Bearer "."""
    return _matched(_SCHEME, value)


def _parameter(text: str, start: int, lead: str) -> str:
    """Gives the value, if it is one in a query or a form."""
    if lead in ("?", "&", "["):
        return _matched(_PARAMETER, text, start)
    value = _matched(_PARAMETER, text, start) if lead in ("", '"', "'") else ""
    return value if text[start + len(value) :][:1] in ("&", "") and ";" not in value else ""


def _string(text: str, opening: re.Match[str]) -> tuple[Found, int]:
    """Reads a string to its end or to where it is cut off. Each time it was quoted again, its backslashes doubled."""
    start, slashes = opening.end(), len(opening["slashes"])
    end = next(
        mark
        for mark in _CLOSING[opening["quote"]].finditer(text, start)
        if mark[1] is None or len(mark[1]) % (2 * slashes + 2) <= slashes
    )
    stop = end.start() if end[1] is None else max(end.start(), end.end() - 1 - slashes)
    secret = text[start:stop]
    for _ in range(slashes.bit_length() + 1):
        with suppress(ValueError):
            secret = loads(f'"{_NOT_JSON.sub(lambda mark: _AS_JSON.get(mark[0], mark[0]), secret)}"')
    return Found(start, stop, secret, named=True), end.end()


def _matched(pattern: re.Pattern[str], text: str, start: int = 0) -> str:
    match = pattern.match(text, start)
    return match[0] if match else ""
