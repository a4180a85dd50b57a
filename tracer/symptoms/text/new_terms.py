"""Finds the terms that first appear in a later request. No earlier call can have been about them."""

from collections.abc import Iterator

from calltape.tracer.model import Message, Round
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.text import phrases
from calltape.tracer.symptoms.text.tool_relevance import terms
from calltape.tracer.unicode_escapes import readable

_LONGEST_HISTORY = 60  # messages; in a longer one, nothing is known to be new


def new_terms(round_: Round) -> frozenset[str]:
    """Returns the new terms of the user's message that ends the history."""
    if (
        is_held(round_)
        or round_.compacted
        or round_.unseen
        or not 0 < len(round_.messages) <= _LONGEST_HISTORY
        or round_.messages[-1].role != "user"
    ):
        return frozenset()
    if phrases.has("requests.refers_back", phrases.folded(phrases.ends(round_.messages[-1].text))):
        return frozenset()
    earlier = (terms(text) for message in round_.messages[:-1] for text in _texts(message))
    return terms(round_.messages[-1].text).difference(*earlier)


def _texts(message: Message) -> Iterator[str]:
    yield message.text
    yield from (readable(phrases.ends(call.arguments)) for call in message.calls)
    yield from (readable(phrases.ends(result.text)) for result in message.results)
