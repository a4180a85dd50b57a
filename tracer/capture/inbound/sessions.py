"""Tells which web requests belong to one session, by the ids and credentials that they carry and are given."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from calltape.tracer.model import WebRequest

_SESSION = re.compile(
    r"(?:.*(?:session|thread|conversation|chat|conv)[-_]?(?:uu)?id|(?:.*[:_-])?(?:session|sid))", re.I
)
_USER = re.compile(r".*(?:user|customer|account|tenant)(?:[-_]?(?:id|name))?|authorization|.*api-key", re.I)
_IN_JSON = re.compile(r'"(?P<name>[\w-]+)"\s*:\s*"?(?P<value>(?<=")(?:[^"\\]|\\.)*+|\d+)')
_IN_FORM = re.compile(r"(?:^|[?&])(?P<name>[\w-]+)=(?P<value>[^&]*)")
_IN_PARTS = re.compile(r'; name="(?P<name>[\w-]+)"\r\n\r\n(?P<value>[^\r]*)')
_IN_PATH = re.compile(r"/(?P<name>(?:session|thread|conversation|chat)s?)/(?P<value>[^/?]*\d[^/?]*)")
_ISSUED = re.compile(rb'"(\w*(?:id|Id|ID)|session|thread|conversation)"\s*:\s*"((?=[\w-]*\d)[\w-]{8,64})"')
_ENDS = 2048  # bytes, at each end of a response, in which ids are sought
_COOKIE = "cookie:"


@dataclass
class ResponseEnds:
    """The headers of a response and the two ends of its body, where it may hand out a session's id."""

    headers: list[tuple[str, str]] = field(default_factory=list)
    start: bytes = b""
    end: bytes = b""

    def add(self, chunk: bytes) -> None:
        self.start += chunk[: _ENDS - len(self.start)]
        self.end = (self.end + chunk[-_ENDS:])[-_ENDS:]

    def ids(self) -> dict[str, str]:
        found = reversed(_ISSUED.findall(self.start + b"\n" + self.end))
        return {name.decode(): value.decode() for name, value in found}

    def in_headers(self) -> dict[str, str]:
        """Gives the cookies that it sets and the headers that name a session, under a request's names for them."""
        cookies = "; ".join(value.partition(";")[0] for name, value in self.headers if name == "set-cookie")
        return cookies_in(cookies) | {name: value for name, value in self.headers if _SESSION.fullmatch(name)}


def cookies_in(header: str) -> dict[str, str]:
    pairs = (cookie.strip().partition("=") for cookie in header.split(";"))
    return {_COOKIE + name: value for name, equals, value in pairs if equals}


def cookie_name(name: str) -> str:
    """Gives a cookie's own name, or nothing for a header's."""
    return name.removeprefix(_COOKIE) if name.startswith(_COOKIE) else ""


def tag_name(name: str) -> str:
    """Gives the key under which `WebRequest.issued` has a value's tag."""
    return f"{name}#"


def names_a_sender(name: str) -> bool:
    """Tells whether a header or a cookie is an id of a session or a user, and not a credential."""
    return bool(_SESSION.fullmatch(name) or _USER.fullmatch(name)) and not name.endswith(("authorization", "key"))


def _patterns(request: WebRequest) -> Iterator[tuple[str, re.Pattern[str]]]:
    yield from (("url", _IN_PATH), ("url", _IN_FORM))
    start = request.body.lstrip()[:1]
    yield "body", _IN_JSON if start in "{[" else _IN_PARTS if start == "-" else _IN_FORM


def _name(match: re.Match[str]) -> str:
    return f"/{match['name'].removesuffix('s')}_id" if match.re is _IN_PATH else match["name"]


def fields(request: WebRequest) -> dict[str, str]:
    """Gives the plain values in the URL and the body as they are spelled, and the tags of what was withheld."""
    found = (match for part, pattern in _patterns(request) for match in pattern.finditer(getattr(request, part)))
    return {_name(match): match["value"] for match in found if match["value"]} | request.withheld


def session_keys(request: WebRequest) -> dict[str, str]:
    return {name: value for name, value in fields(request).items() if _SESSION.fullmatch(name)}


def renamed(request: WebRequest, new_id: Callable[[str], str]) -> WebRequest:
    """Gives the request with another id for its session."""

    def replaced(match: re.Match[str]) -> str:
        is_id = match["value"] and _SESSION.fullmatch(_name(match))
        return match[0].removesuffix(match["value"]) + new_id(match["value"]) if is_id else match[0]

    request = replace(request)
    for part, pattern in list(_patterns(request)):
        setattr(request, part, pattern.sub(replaced, getattr(request, part)))
    return request


def agreement(earlier: WebRequest, later: WebRequest) -> int | None:
    """Counts the session's ids that a request shares with an earlier one. None means another session or user."""
    before, count = fields(earlier), 0
    for name, value in fields(later).items():
        if (is_session := bool(_SESSION.fullmatch(name))) or _USER.fullmatch(name):
            if value == before.get(name) or value in earlier.issued.values():
                count += is_session
            elif name in before or tag_name(name) in earlier.issued:
                return None
    return count
