"""Masks the URLs and bodies of HTTP messages that are not a model's: those of retrieval, and of a web back end."""

import re
from dataclasses import replace
from urllib.parse import quote_plus, unquote_plus

from calltape.tracer.model import HttpCall, WebRequest
from calltape.tracer.redaction import masks
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.redaction.secret_names import names_a_secret

# The last part is cut off where the app has not read it all.
_PART = re.compile(r"(?P<head>(?:\A|\r\n)--[^\r]*+(?:\r\n[^\r]++){0,8}+\r\n\r\n)(?P<value>.*?)(?=\r\n--|\Z)", re.S)
_PART_NAME = re.compile(r';\s*+name="?([^";\r]*)|\Z', re.I)
# In a query these hold a credential, although elsewhere they are ordinary names.
_SIGNS_A_URL = re.compile(r"key|app_?id|auth|jwt|sig|.*(?:signature|token)", re.I)
_SHORTEST_KEY = 8
# A rule for telephone or card numbers would find some among a vector's digits.
_VECTOR = re.compile(r'(\[\s*+-?\d\.\d[-+.\deE,\s]*+\]|(?<="embedding":)\s*+"[A-Za-z0-9+/=]++")')
_GAP = "[[],{},[]]"
_latest: tuple[object, list[HttpCall]] = None, []


def masked_call(call: HttpCall, redactor: Redactor) -> HttpCall:
    return replace(
        call,
        url=masked_url(call.url, redactor),
        body=masked_body(call.body, call.body_type, redactor),
        response=_around_vectors(call.response, call.response_type, redactor),
        location=masked_url(call.location, redactor),
        error=call.error and redactor.failure(call.error),
    )


def masked_startup(calls: list[HttpCall], redactor: Redactor) -> list[HttpCall]:
    """Masks a program's start-up. It may be large, and one conversation after another has the same."""
    global _latest
    if not calls:
        return calls
    if (latest := _latest)[0] != (key := (redactor, redactor.lessons, calls)):
        latest = _latest = key, [masked_call(call, redactor) for call in calls]
    return latest[1]


def masked_request(request: WebRequest, redactor: Redactor) -> WebRequest:
    return replace(
        request,
        url=masked_url(request.url, redactor),
        body=masked_body(request.body, request.headers.get("content-type", ""), redactor),
        headers={name: redactor.text(value) for name, value in request.headers.items()},
        issued={name: redactor.text(value) for name, value in request.issued.items()},
    )


def masked_url(url: str, redactor: Redactor) -> str:
    path, mark, query = url.partition("?")
    return redactor.text(path) + mark + _masked_fields(query, redactor)


def masked_body(body: str, content_type: str, redactor: Redactor) -> str:
    if "x-www-form-urlencoded" in content_type and not body.startswith(("{", "[")):  # curl calls JSON a form
        return _masked_fields(body, redactor)
    if "multipart/" in content_type:
        return _PART.sub(lambda part: _masked_part(part["head"], part["value"], redactor), body)
    return redactor.text(body)


def _masked_part(head: str, value: str, redactor: Redactor) -> str:
    return head + _masked_field(_PART_NAME.findall(head)[0], value, redactor)


def _masked_fields(fields: str, redactor: Redactor) -> str:
    """Masks a query or a form, and leaves the spelling of every other field as it is."""

    def masked(field: str) -> str:
        name, equals, spelled = field.partition("=") if "=" in field else ("", "", field)
        value = unquote_plus(spelled)
        hidden = _masked_field(unquote_plus(name), value, redactor)
        return field if hidden == value else name + equals + quote_plus(hidden, safe="[]:")

    return "&".join(map(masked, fields.split("&")))


def _masked_field(name: str, value: str, redactor: Redactor) -> str:
    name = name.rstrip("[]").rpartition("[")[2]  # as in user[password]
    is_key = _SIGNS_A_URL.fullmatch(name) and len(value) >= _SHORTEST_KEY
    is_secret = (is_key or names_a_secret(name)) and value and not masks.PATTERN.fullmatch(value)
    return redactor.whole(value) if is_secret else redactor.text(value)


def _around_vectors(body: str, content_type: str, redactor: Redactor) -> str:
    parts = _VECTOR.split(body)
    outline, vectors = _GAP.join(parts[::2]), parts[1::2]
    if not vectors:
        return masked_body(body, content_type, redactor)
    if (masked := redactor.text(outline)) == outline:
        return body
    if len(between := masked.split(_GAP)) != len(vectors) + 1:
        return redactor.text(body)
    return "".join(text + vector for text, vector in zip(between, [*vectors, ""], strict=True))
