"""The model APIs that calltape knows. A new one is a file with a `Provider`, and an entry in `PROVIDERS`."""

from dataclasses import replace

from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, loads_or
from calltape.tracer.model import Api, Exchange, Failure, Json, Message, Reply
from calltape.tracer.providers.anthropic import Anthropic
from calltape.tracer.providers.anthropic_bedrock import AnthropicOnBedrock
from calltape.tracer.providers.base import Provider
from calltape.tracer.providers.bedrock import BedrockConverse
from calltape.tracer.providers.dashscope import DashScope
from calltape.tracer.providers.gemini import Gemini
from calltape.tracer.providers.ollama import Ollama
from calltape.tracer.providers.openai_chat import OpenAIChat
from calltape.tracer.providers.openai_responses import OpenAIResponses

CHAT: Provider = OpenAIChat()  # what calltape writes itself, and assumes where nothing tells the API
# Where two providers recognise the same thing, the earlier one has it.
PROVIDERS: dict[Api, Provider] = {
    provider.NAME: provider
    for provider in (
        CHAT,
        OpenAIResponses(),
        Anthropic(),
        AnthropicOnBedrock(),
        BedrockConverse(),
        DashScope(),
        Gemini(),
        Ollama(),
    )
}
HISTORY_KEYS = tuple(dict.fromkeys(provider.HISTORY for provider in PROVIDERS.values()))

_LONGEST_ERROR = 2000  # characters kept of an error page that is not JSON


def check_api(api: Api) -> None:
    """Raises ValueError for an API that no provider serves, as in a file that a later release wrote."""
    if api not in PROVIDERS:
        raise ValueError(f"the API {api[:40]!r} is not one of {', '.join(PROVIDERS)}; it may need a newer calltape")


def provider_of_request(request: dict[str, Json]) -> Provider:
    """Tells the API of a request or a chat log by its spelling. Plain text reads the same in all of them."""
    messages = as_dicts(request.get("messages"))
    by_message = (provider for raw in messages for provider in PROVIDERS.values() if provider.owns_message(raw))
    by_the_rest = (provider for provider in PROVIDERS.values() if provider.owns_request(request))
    return next(by_message, None) or next(by_the_rest, CHAT)


def provider_of_response(body: Json) -> Provider | None:
    return next((provider for provider in PROVIDERS.values() if provider.owns_response(as_dict(body))), None)


def provider_of_tool(raw: Json) -> Provider | None:
    return next((provider for provider in PROVIDERS.values() if provider.owns_tool(as_dict(raw))), None)


def items_of(reply: Message | None) -> list[Json]:
    """Lists the raw items of a reply. In most APIs there is one."""
    if reply is None:
        return []
    return reply.raw if isinstance(reply.raw, list) else [reply.raw]


def history_of(api: Api, request: dict[str, Json]) -> list[Json]:
    """Lists the request's raw messages. A bare string or object, which some APIs allow, counts as one."""
    history = request.get(PROVIDERS[api].HISTORY)
    return [history] if isinstance(history, str | dict) else as_list(history)


def read_reply(exchange: Exchange) -> Reply:
    provider = PROVIDERS[exchange.api]
    if exchange.streamed:
        body = provider.assemble(provider.events(exchange.body))
    else:
        body = loads_or(exchange.body, None)
        if isinstance(body, list) and body:  # Gemini wraps an error in a list, and may send a stream as one
            body = provider.assemble(as_dicts(body)) if len(body) > 1 else body[0]
    reply = provider.reply(as_dict(body))
    error = exchange.error or reply.error or _unspoken_error(exchange, reply)
    return replace(reply, error=error) if error is not reply.error else reply


def as_served(exchange: Exchange) -> tuple[str, bytes]:
    """Gives a kept response's content type and bytes, as its server would send them."""
    framing = PROVIDERS[exchange.api].FRAMING
    if exchange.streamed:
        return framing.CONTENT_TYPE, framing.from_sse(exchange.body)
    return "application/json; charset=utf-8", exchange.body.encode("utf-8", "replace")


def declarations_of(exchange: Exchange) -> list[Json]:
    return PROVIDERS[exchange.api].declarations(exchange.request)


def _unspoken_error(exchange: Exchange, reply: Reply) -> Failure | None:
    """Finds a refusal or a useless answer whose body has no `error` member."""
    said = as_text(reply.body.get("message") or reply.body.get("detail") or reply.body.get("msg"))
    text = (said or exchange.body)[:_LONGEST_ERROR]
    if exchange.status is not None and exchange.status >= 400:
        return Failure(f"http_{exchange.status}", text)
    if exchange.status == 200 and exchange.finished and not exchange.cut and not (reply.message or reply.finish_reason):
        return Failure("no_reply", text)
    return None
