"""Claude's thinking, in any API that carries it. A block's signature binds it to all that came before the block."""

from collections.abc import Callable, Sequence

from calltape.tracer.jsontext import as_dict, as_dicts, as_list
from calltape.tracer.model import Json, Message

IsSigned = Callable[[dict[str, Json]], bool]


def without_blocks(history: Json, is_signed: IsSigned) -> list[Json]:
    """Copies a history without its signed blocks, and without the messages that held nothing else."""
    kept = []
    for item in as_list(history):
        blocks = as_dicts(as_dict(item).get("content"))
        if not any(map(is_signed, blocks)):
            kept.append(item)
        elif rest := [block for block in blocks if not is_signed(block)]:
            kept.append(item | {"content": rest})
    return kept


def is_refused(thinking: Json, messages: Sequence[Message], is_signed: IsSigned) -> bool:
    """Whether thinking has a budget, and the turn under way lacks the signed block that must then open it."""
    opening = None
    for message in reversed(messages):
        if message.role == "user" and not message.results:
            break
        if message.role == "assistant":
            opening = message
    if opening is None or as_dict(thinking).get("type") != "enabled":
        return False
    return not any(map(is_signed, as_dicts(as_dict(opening.raw).get("content"))))
