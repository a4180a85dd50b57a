"""Conversations whose start and end the program marks: a block, or each call of a function."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from calltape.tracer.capture.http import clients
from calltape.tracer.capture.session import caught_exceptions, entry_point, live_round
from calltape.tracer.capture.session.answer_search import AnswerSearch
from calltape.tracer.capture.session.live_conversation import CallContext, LiveConversation, place
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.session.tool_invocation import Kind
from calltape.tracer.capture.tools import code_patch
from calltape.tracer.capture.tools.call_lifetime import follow
from calltape.tracer.failsafe import suppress_internal_errors
from calltape.tracer.model import Entry, Scope
from calltape.tracer.redaction import user_key
from calltape.tracer.serialize.arguments import Parameters

Label = str | int | None


def _open(name: str, user: Label, session: Label, tags: Iterable[str], entry: Entry | None = None) -> LiveConversation:
    mask = runtime.redactor.text
    labels = [mask(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags)]
    user, session = (str(label) if label is not None else "" for label in (user, session))
    scope = Scope(mask(str(name)), explicit=True, user=mask(user), session=mask(session), tags=labels, entry=entry)
    if scope.user != user and not runtime.replaying:
        scope.user_fingerprint = user_key.fingerprint(user)
    return LiveConversation(scope, place.get().conversation)


def _close(conversation: LiveConversation | None, error: BaseException | None) -> None:
    if conversation:
        with suppress_internal_errors("the end of a conversation"):
            caught_exceptions.stop_tracing()
            if isinstance(error, Exception):
                conversation.fail(error)
            live_round.settle(conversation)


class Block:
    """One conversation, as a context manager for `with` or `async with`. Inside, `id` is the conversation's id."""

    def __init__(self, name: str, user: Label, session: Label, tags: Iterable[str]) -> None:
        self._facts = name, user, session, tags
        self._conversation: LiveConversation | None = None

    @property
    def id(self) -> str | None:
        """The conversation's id, or None where it is not recorded."""
        return self._conversation.id if self._conversation and self._conversation.recorded else None

    def __enter__(self) -> Self:
        self._outer = place.get()
        with suppress_internal_errors("a conversation"):
            self._conversation = _open(*self._facts)
            place.set(CallContext(self._conversation))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A generator's block may be left from another thread or task, whose place is not ours to change.
        if place.get().conversation is self._conversation:
            place.set(self._outer)
        if self._conversation and error is None:
            with suppress_internal_errors("the end of a conversation"):
                self._conversation.leave()
        _close(self._conversation, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class _Call:
    kind: Kind = "function"

    def __init__(self, conversation: LiveConversation) -> None:
        self._conversation, self.place = conversation, CallContext(conversation)
        self._round_id, self._search = "", AnswerSearch()

    def yielded(self, item: object) -> None:
        if self._conversation.recorded:
            with suppress_internal_errors("a loop's answer"):
                self._since_last_request().add(item, is_piece=True)

    def _since_last_request(self) -> AnswerSearch:
        if self._round_id != self._conversation.round_id:
            self._round_id, self._search = self._conversation.round_id, AnswerSearch()
        return self._search

    def _has_answered(self, result: object) -> bool:
        live_round.catch_up(self._conversation)
        if not (answer := self._conversation.answer):
            return False
        (search := self._since_last_request()).add(result)
        return search.holds(answer)

    def end(self, result: object, error: BaseException | None) -> None:
        self._conversation.scope.returned = error is None and not self._conversation.stopped
        if self._conversation.recorded:
            with suppress_internal_errors("a loop's answer"):
                self._conversation.scope.answered = self._has_answered(result)
        _close(self._conversation, error)


def looped(
    function: Callable[..., Any],
    guarded: Callable[..., Any] | None,
    name: str | None,
    user: Label,
    session: Label,
    tags: Iterable[str],
) -> Callable[..., Any]:
    """Makes each call a conversation. `guarded` is the function under its limits, which hold even unrecorded."""
    parameters, labels = Parameters(function), [tags] if isinstance(tags, str) else list(tags)
    if guarded:
        clients.install()

    def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = None
        if runtime.outbox or guarded:
            with suppress_internal_errors("a conversation"):
                entry = entry_point.of_call(runtime.entry, function, parameters.passed(args, kwargs), runtime.redactor)
                call = _Call(_open(name or getattr(function, "__name__", ""), user, session, labels, entry))
        return follow(call, guarded or function, args, kwargs) if call else function(*args, **kwargs)

    return code_patch.wrapper(function, handle)
