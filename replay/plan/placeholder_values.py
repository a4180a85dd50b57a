"""Makes a value that has the shape of a tool's result and none of its content."""

import re
from collections.abc import Iterable, Iterator

from calltape.tracer.jsontext import as_text, dumps, parsed
from calltape.tracer.model import Json, ToolRun
from calltape.tracer.serialize.values import TAG
from calltape.tracer.symptoms.analysis.failed_results import failure

FIRST_NUMBER = 101  # the numbers stay small, so that they are printed without a separator
UNTYPED = "placeholder of unknown type"  # how one starts where nothing shows what the tool returns
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_DATE = re.compile(r"\d{4}(?=[-/年]\d\d?[-/月]\d[\dT :.+Z日-]*$)")
_TIME = re.compile(r"\d\d?:\d\d[\d:.+Z-]*")
# Programs branch on these members, so they keep their values.
_CONTROL = re.compile(r"(?:\w*_)?(?:status|state|role|type|kind|\w*code|errno|ret|units?|currency|状态)", re.I)
_LONGEST_CONTROL = 20
_CONTAINERS = ("dataclass", "pydantic", "namedtuple", "tuple", "set", "frozenset", "deque")


def best_model(runs: Iterable[ToolRun]) -> ToolRun | None:
    """Picks the run whose result shows best what the tool returns when it works: the first that is whole."""
    worked = (run for run in runs if run.capture != "inferred" and run.finished and not failure(run, None))
    return min(worked, key=lambda run: (not run.output, run.lossy), default=None)


def placeholder_like(model: Json, numbers: Iterator[int]) -> Json:
    """Gives each text and number in a recorded value one of its own, so that no two placeholders are equal."""
    made = _varied(model, numbers)
    is_plain_object = isinstance(made, dict) and TAG not in made
    return made | {"placeholder": next(numbers)} if is_plain_object and made == model else made


def _varied(value: Json, numbers: Iterator[int]) -> Json:
    match value:
        case {"$type": "dict" | "ordered_dict" | "counter", "value": list(pairs)}:
            return value | {"value": [[key, _varied(inner, numbers)] for key, inner in pairs]}
        case {"$type": "opaque"}:
            return value | {form: _text("", numbers) for form in ("repr", "str") if form in value}
        case {"$type": tag, "value": held} if tag in (*_CONTAINERS, "decimal", "date", "datetime"):
            return value | {"value": _varied(held, numbers)}
        case {"$type": _} | bool() | None | "":
            return value
        case dict():
            free = {name: inner for name, inner in value.items() if not _is_control(name, inner)}
            return value | {name: _varied(inner, numbers) for name, inner in free.items()}
        case list():
            return [_varied(inner, numbers) for inner in value]
        case str():
            return _text(value, numbers)
    return next(numbers) + (0.5 if isinstance(value, float) else 0)


def _is_control(name: str, value: Json) -> bool:
    is_short_scalar = not isinstance(value, dict | list) and len(as_text(value)) <= _LONGEST_CONTROL
    return is_short_scalar and bool(_CONTROL.fullmatch(name))


def _text(text: str, numbers: Iterator[int]) -> str:
    """A text that a program may parse keeps its format."""
    if isinstance(held := parsed(text), dict | list):
        return dumps(placeholder_like(held, numbers)).decode()
    if _TIME.fullmatch(text):
        return text
    if _DATE.match(text):
        return _DATE.sub(str(2000 + 4 * (next(numbers) % 1999)), text)  # a leap year, which has every day
    return str(next(numbers)) if _NUMBER.fullmatch(text) else f"placeholder {next(numbers)}"
