"""Notes the functions behind the tools that a request offers, and has them discovered where that is wanted."""

import functools
import itertools
import re

from calltape.tracer.capture.session import tool_registry
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.live_conversation import LiveConversation
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.jsontext import loads
from calltape.tracer.model import Api
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.providers.raw_request import Request
from calltape.tracer.redaction.bodies import masked_request
from calltape.tracer.serialize.injected import declared_by

# A tool that the history brings in is looked for only where that is cheap: at the start of the items at its two ends.
_BRINGS_TOOLS = re.compile(rb'"(?:tools|additional_tools|tool_addition)"')
_ITEMS_READ, _BYTES_READ = 3, 256


class OfferedTools(Interceptor):
    def before_call(self, call: ModelCall) -> None:
        if runtime.discovers or tool_registry.named or tool_registry.adapted:
            with suppress_internal_errors("a tool's function"):
                _note(call.conversation, call.exchange.api, call.request)
                if call.conversation.held:
                    _settle(call.conversation, call.exchange.api, call.request)


def _settle(conversation: LiveConversation, api: Api, request: Request) -> None:
    """Tells the runs that were held back which results the program sends, masked as their outputs are."""
    from calltape.tracer.capture.tools import dispatchers

    latest_first = map(PROVIDERS[api].message, reversed(history_of(api, masked_request(request, runtime.redactor))))
    new = itertools.takewhile(lambda message: not message.calls, latest_first)
    dispatchers.settle(conversation, [result.text for message in new for result in message.results])


def _note(conversation: LiveConversation, api: Api, request: Request) -> None:
    """Looks each name up once in a conversation, since its functions may be closures that were made for it."""
    members = PROVIDERS[api].TOOL_MEMBERS
    offered = [_names(api, key, bytes(raw)) for key in members if (raw := request.members.get(key))]
    ends = (*request.history[:_ITEMS_READ], *request.history[-_ITEMS_READ:])
    offered += [_names(api, "", bytes(raw)) for raw in ends if _BRINGS_TOOLS.search(memoryview(raw), 0, _BYTES_READ)]
    if not (names := frozenset().union(*offered) - conversation.searched):
        return
    conversation.searched |= names
    for declared in offered:
        conversation.declared |= declared
    if runtime.discovers:
        from calltape.tracer.capture.tools import discovery

        conversation.describe(discovery.intercept(names))
    else:
        conversation.describe(
            {n: tool.parameters.described() for n in sorted(names) if (tool := tool_registry.named.get(n))}
            | tool_registry.adapted_among(names)
        )


@functools.lru_cache(maxsize=16)
def _names(api: Api, key: str, raw: bytes) -> dict[str, frozenset[str]]:
    """Reads the tools in a request's member, or with no key those in an item of its history."""
    provider = PROVIDERS[api]
    declarations = provider.declarations({key: loads(raw)}) if key else provider.declared_by(loads(raw))
    tools = (tool for declared in declarations for tool in provider.definitions(declared))
    return {tool.name: declared_by(tool) for tool in tools if tool.kind != "provider"}
