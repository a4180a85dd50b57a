"""Checks the headers that the user gives for a replayed web request. No message here quotes a value."""

import re
from collections.abc import Iterable, Mapping

from calltape.tracer.errors import InputError

Headers = Mapping[str, str] | Iterable[str]  # or lines such as "Authorization: Bearer ..."
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_VALUE = re.compile(r"[\t -~\x80-\xff]+")


def checked(headers: Headers) -> dict[str, str]:
    """Gives the headers by name. Raises InputError for a malformed one."""
    lines = [headers] if isinstance(headers, str) else headers
    pairs = lines.items() if isinstance(lines, Mapping) else (line.partition(":")[::2] for line in lines)
    given = {str(name).strip(): str(value).strip() for name, value in pairs}
    if not all(_NAME.fullmatch(name) and _VALUE.fullmatch(value) for name, value in given.items()):
        raise InputError('A header must be a name and a value on one line, as in "Authorization: Bearer TOKEN".')
    return given


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """Lists what must be masked if the program prints it or passes it on: each token, and each cookie's value."""
    cookies = [cookie for name, value in headers.items() if name.lower() == "cookie" for cookie in value.split(";")]
    tokens = [value.rpartition(" ")[2] for name, value in headers.items() if name.lower() != "cookie"]
    return [secret for secret in [*tokens, *(each.partition("=")[2] for each in cookies)] if len(secret) >= 8]


def variable_for(name: str) -> str:
    """Names the environment variable from which an exported test takes a header's value."""
    return "CALLTAPE_HEADER_" + name.upper().replace("-", "_")
