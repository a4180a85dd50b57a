"""Puts a server's answers into `Scope.mcp`, apart from those that are runs of tools.

A handshake or a listing holds for the whole process, so each conversation gets the latest. Any other answer may be one
user's own. It goes to the conversation under way, or else to the next one of the task that asked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, replace

from calltape.tracer.capture.mcp import server_tools
from calltape.tracer.capture.session import live_round
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.jsontext import as_dict, dumps, loads
from calltape.tracer.model import Failure, Json
from calltape.tracer.serialize.exceptions import exception_of, failure_of
from calltape.tracer.serialize.injected import without_injected

Answer = dict[str, Json]
CONNECT, LIST, CALL = "connect", "tools/list", "tools/call"
_HANDSHAKE = (CONNECT, "initialize", "server/discover", "ping", "logging/setLevel")
_MOST = 200  # answers in one conversation, and of each kind that wait for one
# Each is a list of one answer, which the conversation that takes it empties.
_unclaimed: ContextVar[tuple[list[Answer], ...]] = ContextVar("calltape_mcp", default=())


def is_general(method: str) -> bool:
    return method in _HANDSHAKE or method.endswith("/list")


class _Log(Interceptor):
    """It joins the interceptors at the first connection, so a program without a server pays nothing."""

    def __init__(self) -> None:
        self.general: dict[bytes, Answer] = {}
        self.startup: list[list[Answer]] | None = []  # what any task was answered before the first model request

    def before_call(self, call: ModelCall) -> None:
        with suppress_internal_errors("an MCP server's answers"):
            server_tools.register_offered(call.conversation)
            waiting, self.startup = [*(self.startup or ()), *_unclaimed.get()], None
            own = [holder.pop() for holder in waiting if holder]
            general = [] if call.conversation.scope.mcp else list(self.general.values())
            _add(call.conversation, general + own)

    def note(self, answer: Answer) -> None:
        here, latest = place.get(), live_round.own_conversation()
        conversation = here.conversation or latest
        if is_general(answer["method"]):
            self.general[_key(answer)] = answer
            if len(self.general) > _MOST:
                del self.general[next(iter(self.general))]
            if conversation and conversation.scope.mcp:
                _add(conversation, [answer | {"after": conversation.round_id}])
        elif conversation and conversation.scope.mcp and (here.conversation or conversation.calls):
            _add(conversation, [answer])
        else:
            _unclaimed.set((*filter(None, _unclaimed.get()[-_MOST:]), holder := [answer]))
            if self.startup is not None and not here.open_visit:
                self.startup = [*self.startup[-_MOST:], holder]


def _log() -> _Log:
    with runtime.lock:
        if not (log := next((each for each in runtime.interceptors if isinstance(each, _Log)), None)):
            offered, *others = runtime.interceptors
            runtime.interceptors = offered, (log := _Log()), *others
        return log


def _key(answer: Answer) -> bytes:
    return dumps([answer["server"], answer["method"], answer.get("params")])


def _add(conversation: LiveConversation, answers: list[Answer]) -> None:
    """Leaves out a listing that says what the last one said, since a framework may ask before each request."""
    if not answers:
        return
    latest = {_key(each): each | {"after": ""} for each in conversation.scope.mcp if is_general(each["method"])}
    new = [each for each in answers if latest.get(_key(each)) != each | {"after": ""}]
    conversation.add_mcp(new[: max(0, _MOST - len(conversation.scope.mcp))])


def _request(server: str, method: str, params: Answer) -> Answer:
    """Describes a request, not yet masked. What a client says of itself in a handshake is left out."""
    if method == CALL:
        params = params | {"arguments": without_injected(as_dict(params.get("arguments")), None, ())}
    return {"server": server, "method": method} | ({"params": params} if params and method not in _HANDSHAKE else {})


@contextmanager
def noting(server: str, method: str, params: Answer) -> Iterator[Answer]:
    """Records the block's exception, or the `result` that it puts into the dict."""
    outcome: Answer = {}
    try:
        yield outcome
    except Exception as error:
        with suppress_internal_errors("an MCP server's answer"):
            failure = replace(runtime.redactor.failure(failure_of(error)), traceback="")
            _note(_request(server, method, params) | {"error": asdict(failure)})
        raise
    with suppress_internal_errors("an MCP server's answer"):
        _note(_request(server, method, params) | outcome)


def _note(answer: Answer) -> None:
    if runtime.outbox and len(data := dumps(answer)) <= SIZE_LIMIT:
        _log().note(runtime.redactor.value(loads(data)))  # a copy, as the program may change what it got


def served(server: str, method: str, params: Answer) -> Json:
    """Gives the recorded result of a request, or raises its recorded error."""
    error = None
    with suppress_internal_errors(f"an answer of {server}"):
        asked = runtime.redactor.value(_request(server, method, params))
        answer = next(filter(None, (interceptor.answer_for_server(asked) for interceptor in runtime.interceptors)))
        error = exception_of(Failure(**answer["error"])) if "error" in answer else None
    if error:
        raise error
    return loads(dumps(answer.get("result")))
