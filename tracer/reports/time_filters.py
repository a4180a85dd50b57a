"""Times as people give them in a filter."""

import re
import time
from datetime import date, datetime, timedelta

from calltape.tracer.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def moment(text: str, option: str) -> int | None:
    """An age, the local start of today or yesterday, or an ISO 8601 time, as nanoseconds since the epoch."""
    if not text:
        return None
    try:
        if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            seconds = time.time() - float(age[1]) * _SECONDS[age[2]]
        elif (days := _DAYS_AGO.get(text.strip().lower())) is not None:
            seconds = time.mktime((date.today() - timedelta(days)).timetuple())
        else:
            seconds = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} takes an age such as 30m or 7d, today, yesterday, or a date such as 2026-03-01, not {text!r}."
        ) from None
    return min(max(0, round(seconds * 1e6) * 1000), 2**62)
