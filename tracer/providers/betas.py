"""The flags of `anthropic-beta`, the one header that is kept: without them the same body is refused."""

import re
from collections.abc import Iterable, Mapping

HEADER = "anthropic-beta"  # gateways also pass it on from other APIs
_NAME = HEADER.encode()
_FLAG = re.compile(r"[\w.-]{1,100}", re.ASCII)
_MOST = 100


def sent_in(headers: Mapping[bytes, bytes]) -> list[str]:
    """Reads the flags of a request, whose headers have lower-case names."""
    return flags_in([headers[_NAME].decode("latin-1")]) if _NAME in headers else []


def flags_in(values: Iterable[str]) -> list[str]:
    """Lists each flag once. Anything else is passed over, since a tape may hold any text."""
    named = (flag.strip() for value in values for flag in value.split(","))
    return [*dict.fromkeys(filter(_FLAG.fullmatch, named))][:_MOST]
