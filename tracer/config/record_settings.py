"""What to record: the environment and `[tool.calltape.record]`, under the arguments of `init`."""

import os
import re
from contextlib import suppress

import msgspec

from calltape.tracer import config
from calltape.tracer.errors import InputError

SIZE_LIMIT = 32 * 2**20  # bytes of one request, one response or one tool's value
HTTP_SIZE_LIMIT, HTTP_CALLS_LIMIT = 8 * 2**20, 1000  # of other HTTP, for a conversation and again for the start-up
RUN_MANIFEST = "CALLTAPE_RUN_ROSTER"  # the variable that names the file in which a run lists its conversations
_HOST = re.compile(r"[\w.*:-]+")
_SWITCH = {"": True, "1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    redact: list[str] = []
    sample: float = 1.0
    http: list[str] = []


def load() -> Settings:
    """Raises InputError for a wrong value, and for a misspelt name in any table."""
    config.check()
    settings = config.table("record", Settings)
    settings.sample = share(settings.sample, "sample in [tool.calltape.record]")
    for host in settings.http:
        if not _HOST.fullmatch(host):
            raise InputError(f"http in [tool.calltape.record] has {host!r}. Give a server's name, such as example.com.")
    if given := os.environ.get("CALLTAPE_SAMPLE"):
        settings.sample = share(given, "CALLTAPE_SAMPLE")
    return settings


def switched_on() -> bool:
    given = os.environ.get("CALLTAPE_RECORD", "")
    if (value := _SWITCH.get(given.strip().lower())) is None:
        raise InputError(f"CALLTAPE_RECORD is {given!r}. Set it to 0 or 1.")
    return value


def share(given: float | str, source: str) -> float:
    with suppress(ValueError, TypeError):
        if 0 <= float(given) <= 1:
            return float(given)
    raise InputError(f"{source} is {given!r}. Give the share of conversations to record, from 0 to 1.")
