"""Gives a replayed program a dummy for each key that it lacks: an SDK refuses to start without one.

Programs also choose a provider by which key is set, so one is made up only where the program would otherwise have none.
"""

import os
import sys

from calltape.tracer.model import Conversation, Exchange
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.user_code import is_installed

DUMMY = "calltape-replay-needs-no-key"
# The modules in which an SDK's client reads each key. A program may make one that this conversation does not use.
# Elsewhere openai looks only to choose between itself and Azure, and would refuse to find both.
_OF_CLIENTS = {
    "OPENAI_API_KEY": ("openai._client", "openai.lib._client_auth"),
    "AZURE_OPENAI_API_KEY": ("openai.lib.azure",),
    "ANTHROPIC_API_KEY": ("anthropic._client",),
}


def supply(conversation: Conversation) -> None:
    _Environment.keyless = not any(name.endswith("API_KEY") for name in os.environ)
    for name in {name for round_ in conversation.steps for name in _variables(round_.exchange)}:
        os.environ.setdefault(name, DUMMY)
    os.environ.__class__ = _Environment


def _variables(exchange: Exchange) -> tuple[str, ...]:
    vendor, is_azure = PROVIDERS[exchange.api].VENDOR, "/openai/deployments/" in exchange.url
    return ("AZURE_OPENAI_API_KEY",) if is_azure else vendor.signing_variables or vendor.key_variables[:1]


class _Environment(os._Environ):  # type: ignore[type-arg]
    """An `os.environ` that gives a dummy when the program reads a missing variable that looks like a key."""

    keyless = False

    def __getitem__(self, name: str) -> str:
        try:
            return str(super().__getitem__(name))
        except KeyError:
            asker, optional = sys._getframe(1), False
            while asker.f_back and asker.f_globals.get("__name__") in ("os", "collections.abc"):
                if asker.f_code.co_name not in ("get", "getenv"):  # a .env file may still bring the real one
                    raise
                asker, optional = asker.f_back, True
            if asker.f_globals.get("__name__") in _OF_CLIENTS.get(name, ()):
                return DUMMY
            wanted = self.keyless and name.endswith("API_KEY") if optional else name.endswith(("_KEY", "_TOKEN"))
            if not wanted or is_installed(asker.f_code.co_filename):
                raise
            return DUMMY
