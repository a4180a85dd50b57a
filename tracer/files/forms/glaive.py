"""Glaive's function-calling data as it was published: a system prompt, and the whole chat as one text."""

import re
from collections.abc import Iterator

from calltape.tracer.files.forms.base import Container, Object
from calltape.tracer.jsontext import as_text

_SPEAKER = re.compile(r"(?:^|(?<=<\|endoftext\|> ))(USER|ASSISTANT|FUNCTION RESPONSE):", re.MULTILINE)


def _owns(fields: Object) -> bool:
    return isinstance(chat := fields.get("chat"), str) and bool(_SPEAKER.match(chat.lstrip()))


def _unpack(fields: Object) -> Iterator[Object]:
    _, *pieces = _SPEAKER.split(fields["chat"].lstrip())
    turns = [
        {"from": speaker, "value": said.strip().removesuffix("<|endoftext|>").strip()}
        for speaker, said in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    yield {**fields, "system": as_text(fields.get("system")).removeprefix("SYSTEM:").strip(), "messages": turns}


CONTAINER = Container(_owns, _unpack)
