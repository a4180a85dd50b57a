"""Tells how a stream delivered its calls, so that a finding about joining chunks says only what the recording shows."""

from calltape.tracer.model import Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.base import CallPiece


def pieces_of(round_: Round | None) -> list[CallPiece]:
    """Lists the pieces of a reply's calls. There are none if it was not streamed."""
    if not round_ or not round_.exchange.streamed:
        return []
    provider = PROVIDERS[round_.exchange.api]
    return provider.call_pieces(provider.events(round_.exchange.body))
