"""The record of one reason to refuse a request, and the checks of content that all the APIs share."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from calltape.tracer.jsontext import as_dict, dumps
from calltape.tracer.model import Json, Message

_LONGEST_QUOTE = 80
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", int: "a number", float: "a number"}


@dataclass(frozen=True, slots=True)
class RequestProblem:
    """One reason for which a strict server would refuse a request."""

    kind: str  # a short, stable name such as "content_type"
    where: str  # the field, as the API spells it, such as "messages[2].content"
    message: str  # a sentence that names the message or the tool at fault
    message_index: int | None = None  # into the request's history, from 0
    echoed: bool = False  # the request only repeats what the server itself sent, so that server may well take it


@dataclass(frozen=True, slots=True)
class Item:
    """An item of a request's history, with its place."""

    member: str  # the request's member that holds the history
    index: int
    fields: dict[str, Json]

    def problem(self, kind: str, field: str, what: str, *, echoed: bool = False) -> RequestProblem:
        """Makes a problem whose sentence starts with the message's number, counted from 1."""
        where = f"{self.member}[{self.index}].{field}".removesuffix(".")
        return RequestProblem(kind, where, f"Message {self.index + 1}: {what}", self.index, echoed)


def quoted(value: Json) -> str:
    text = dumps(value).decode()
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"


def kind_of(value: Json) -> str:
    """Names a JSON value's type, such as "an object"."""
    return _KINDS.get(type(value), "null or missing")


def check_role(item: Item, roles: Sequence[str]) -> Iterator[RequestProblem]:
    if (role := item.fields.get("role")) not in roles:
        yield item.problem("role", "role", f"its role is {quoted(role)}, and must be one of {', '.join(roles)}.")


def check_results_together(items: Sequence[Item], messages: Sequence[Message]) -> Iterator[RequestProblem]:
    """Checks that the results for one reply are in one message, in an API that does not merge messages."""
    for item, (before, message) in zip(items[1:], pairwise(messages), strict=False):
        if before.results and message.results:
            yield item.problem("results_apart", "", "its results belong in the message before it, with the others.")


def check_text(item: Item, field: str, value: Json) -> Iterator[RequestProblem]:
    if not isinstance(value, str):
        yield item.problem("field_type", field, f"{field} is {kind_of(value)}, and must be text.")


def check_content(item: Item, field: str, content: Json, parts: Container[str] | None) -> Iterator[RequestProblem]:
    """Checks that content is text, or a list of parts of the given types. None allows every type."""
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        what = f"{field} is {kind_of(content)}, and must be text or a list of content parts."
        yield item.problem("content_type", field, what)
        return
    for index, part in enumerate(content):
        place, kind = f"{field}[{index}]", as_dict(part).get("type")
        if not isinstance(kind, str):
            yield item.problem("content_type", place, f"{place} is {kind_of(part)}, not a content part with a type.")
            return  # a list of data has this fault in every row
        if parts is not None and kind not in parts:
            yield item.problem(
                "content_type", place, f"{place} has the type {quoted(kind)}, which is not allowed here."
            )
            return
        if kind in ("text", "input_text", "output_text"):
            yield from check_text(item, f"{place}.text", part.get("text"))
