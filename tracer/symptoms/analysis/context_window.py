"""Weighs a request against the model's context: whether it has outgrown it or was trimmed, and what fills it."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from calltape.tracer.jsontext import as_dict, as_text
from calltape.tracer.model import INSTRUCTIONS, Json, Message, Round, ToolResult
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.token_count import estimate

LARGER_CONTEXT = (
    "Give the server a larger context (Ollama: OLLAMA_CONTEXT_LENGTH, or num_ctx in the Modelfile; "
    "llama.cpp: --ctx-size; vLLM: --max-model-len; LM Studio: the context length with which the model is loaded)."
)
MOST_WEIGHED = 16  # requests in one conversation, since each is read with its whole history
_HOSTED_WINDOWS = (32_768, 65_536, 128_000, 200_000, 262_144, 400_000, 1_000_000)
_LOCAL_WINDOWS = (4096, 8192, 16_384, *_HOSTED_WINDOWS)  # a local server's default is far below what its model can take
_LOCAL_NAMES = ("localhost", "internal", "local")  # the last label of a host's name
_OLLAMA_PORT = 11434
_LEAST_TRIMMED = 1024  # tokens; a server keeps more than this, so a smaller count is just wrong
_LEAST_FILLING = 2000  # tokens; a smaller result is no fault, however small the context is


@dataclass(frozen=True, slots=True)
class Contents:
    """What a request needs room for, in estimated tokens."""

    definitions: float
    prompt: float
    history: float
    reserved: int  # for the reply, by the token limit
    largest: ToolResult | None
    largest_size: float

    @property
    def sent(self) -> float:
        return self.definitions + self.prompt + self.history

    def is_mostly(self, part: float) -> bool:
        return 2 * part >= self.sent + self.reserved

    @property
    def filling_result(self) -> ToolResult | None:
        """The one result that takes up most of the request, if there is one."""
        return self.largest if self.largest_size >= _LEAST_FILLING and self.is_mostly(self.largest_size) else None


def contents_of(round_: Round) -> Contents:
    results = [(estimate(result.text), result) for message in round_.messages for result in message.results]
    size, largest = max(results, key=lambda pair: pair[0], default=(0, None))
    return Contents(
        sum(estimate(as_text(tool.raw)) for tool in round_.tools if not as_dict(tool.raw).get("defer_loading")),
        estimate(round_.system) + sum(_size(each) for each in round_.messages if each.role in INSTRUCTIONS),
        sum(_size(each) for each in round_.messages if each.role not in INSTRUCTIONS),
        token_limit(round_)[1],
        largest,
        size,
    )


def _size(message: Message) -> float:
    texts = (message.text, *(call.arguments for call in message.calls), *(result.text for result in message.results))
    return sum(map(estimate, texts))


def about(tokens: float) -> str:
    """Spells an estimate with two significant digits."""
    return f"about {float(f'{tokens:.2g}'):,.0f} tokens"


def token_limit(round_: Round) -> tuple[str, int]:
    """Gives the name and the value of the setting that limits the reply, or an empty name and 0."""
    provider = PROVIDERS[round_.exchange.api]
    settings = provider.settings(round_.request)
    return next(((name, settings[name]) for name in provider.LIMITS if _is_limit(settings.get(name))), ("", 0))


def _is_limit(value: Json) -> bool:
    return type(value) is int and value >= 0  # Ollama spells no limit as -1


def has_spent_limit(round_: Round) -> bool:
    """Whether the reply was cut off by a token limit. Some servers show that only by their count."""
    limit, usage = token_limit(round_)[1], round_.reply.usage
    return round_.reply.truncated or bool(limit and usage and usage.output_tokens >= limit)


def counted(round_: Round) -> int:
    """Gives the provider's own count of the request's tokens, or 0."""
    return round_.reply.usage.input_tokens if round_.reply.usage else 0


def grown_to(round_: Round, followed: Round) -> tuple[float, float]:
    """Gives the size of the request before, and then this one's."""
    before = counted(followed) or contents_of(followed).sent
    return before, before + sum(map(_size, round_.new_messages))


def window_between(before: float, after: float, round_: Round) -> int:
    """Gives the smallest usual size of a context that takes the one request and not the other, or 0."""
    windows = _LOCAL_WINDOWS if is_local(round_) else _HOSTED_WINDOWS
    return next((window for window in windows if before <= window < after), 0)


def trimmed(rounds: Sequence[Round]) -> dict[int, Contents]:
    """Finds, by number, the rounds in which the server counts under half of what was sent, and so dropped the rest."""
    sizes: dict[int | None, float] = {None: 0}  # at most this, since the program may trim its history too
    doubtful = []
    for round_ in rounds if any(counted(each) >= _LEAST_TRIMMED for each in rounds) else ():
        sizes[round_.number] = sizes[round_.follows] + sum(map(_size, round_.new_messages))
        is_cached = round_.reply.usage and round_.reply.usage.cached_tokens  # some gateways leave those uncounted
        if _LEAST_TRIMMED <= counted(round_) < sizes[round_.number] / 2 and not is_cached:
            doubtful.append(round_)
    weighed = ((round_, contents_of(round_)) for round_ in doubtful[-MOST_WEIGHED:])
    return {round_.number: contents for round_, contents in weighed if counted(round_) < contents.sent / 2}


def is_local(round_: Round) -> bool:
    """Whether the user runs the server, and so can give it a larger context."""
    try:
        address = urlsplit(round_.exchange.url)
        host = address.hostname or ""
        if address.port == _OLLAMA_PORT or host.rpartition(".")[2] in _LOCAL_NAMES or host.isidentifier():
            return True
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return False
