"""Tells how a stream delivered its calls, so that a finding about joining chunks says only what the recording shows."""

from functools import lru_cache

from calltape.tracer.model import Api, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.base import CallPiece


def pieces_of(round_: Round | None) -> list[CallPiece]:
    """Lists the pieces of a reply's calls. There are none if it was not streamed."""
    if not round_ or not round_.exchange.streamed:
        return []
    return _pieces(round_.exchange.api, round_.exchange.body)


@lru_cache(maxsize=1)  # each call of a reply asks for the same stream
def _pieces(api: Api, body: str) -> list[CallPiece]:
    return PROVIDERS[api].call_pieces(PROVIDERS[api].events(body))
