"""A ready-made tool-calling loop for any OpenAI-compatible client. One coroutine serves `run` and `arun`."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import openai

from calltape.tracer.capture import scopes
from calltape.tracer.capture.http import clients
from calltape.tracer.capture.session import threads
from calltape.tracer.capture.session.live_conversation import current, place
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.guard import compaction, limits
from calltape.tracer.guard.chat_request import OnText, ask, is_async
from calltape.tracer.guard.compaction import Messages
from calltape.tracer.guard.dispatch import act
from calltape.tracer.guard.enforcer import RECENT_ROUNDS, Guard, Limit, entered
from calltape.tracer.guard.limits import LimitReached
from calltape.tracer.guard.reply import Call, as_json, resendable
from calltape.tracer.guard.sync_async import Awaiting, Blocking, Runner, finish
from calltape.tracer.guard.toolbox import Groups, Toolbox
from calltape.tracer.model import Json, Recording
from calltape.tracer.providers.content import text_of

_OURS = ("model", "messages", "tools", "tool_choice", "temperature")
_APOLOGY = "Sorry, I could not finish this request. Please try again."


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    messages: list[Any]  # the whole history, never compacted, and fit to be sent again
    stopped: Limit | None = None  # the limit that ended the loop; `text` is then the fallback


@dataclass(frozen=True)
class ToolLoop:
    """Asks the model, answers its calls from the toolbox, and goes on until it replies in words or meets a limit."""

    client: Any
    model: str
    toolbox: Toolbox
    _: KW_ONLY
    temperature: float | None = 0.1
    answer_temperature: float | None = None
    max_rounds: int | None = 10
    timeout: float | None = None
    stop_on_loop: bool = True
    fallback: str | Callable[[LimitReached], Any] = _APOLOGY
    keep_rounds: int | None = None
    shorten_results: int | None = None
    summarize: Callable[[list[Any]], Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.toolbox, Toolbox):
            raise TypeError("Give the tools as tracer.Toolbox(function, ...).")
        limits.check_limits(self.max_rounds, self.timeout)
        limits.check_count("keep_rounds", self.keep_rounds)
        limits.check_count("shorten_results", self.shorten_results)
        if self.summarize and self.keep_rounds is None:
            raise ValueError("summarize gets the rounds that keep_rounds leaves out, so give keep_rounds too.")
        if taken := [name for name in _OURS if name in self.options]:
            raise ValueError(f"The loop sets {taken[0]} itself, so it cannot be in options.")

    def run(
        self,
        messages: str | Iterable[Any],
        *,
        group: Groups | Callable[[list[Any]], Groups] = None,
        tool_choice: str | dict[str, Any] | None = None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Runs the loop on a question, or on a history, which is not changed. `on_text` gets each streamed piece."""
        if is_async(self.client):
            raise TypeError("The client is async: await arun() instead.")
        return finish(_Run(self, messages, group, tool_choice, on_text, Blocking()).answer())

    async def arun(
        self,
        messages: str | Iterable[Any],
        *,
        group: Groups | Callable[[list[Any]], Groups] = None,
        tool_choice: str | dict[str, Any] | None = None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Does what `run` does, with an async client."""
        if not is_async(self.client):
            raise TypeError("The client is not async: use openai.AsyncOpenAI, or call run() instead.")
        return await _Run(self, messages, group, tool_choice, on_text, Awaiting()).answer()


class _Run:
    def __init__(
        self, loop: ToolLoop, messages: str | Iterable[Any], group: Any, choice: Json, on_text: Any, runner: Runner
    ) -> None:
        self._loop, self._group, self._choice, self._on_text, self._runner = loop, group, choice, on_text, runner
        given = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        self._messages: Messages = [as_json(message) for message in given]
        if not self._messages or not all(isinstance(message, dict) for message in self._messages):
            raise TypeError('Give a question, or a list of messages such as [{"role": "user", "content": "Hello"}].')
        self._start = len(self._messages)
        self._open: list[Call] = []
        self._compactor = compaction.Compactor(loop.keep_rounds, loop.shorten_results, loop.summarize, runner)
        self._rounds = 0
        self._tools: list[Json] = []  # those that the latest request offered

    async def answer(self) -> Answer:
        loop, text = self._loop, ""
        clients.install()
        threads.install()
        async with AsyncExitStack() as stack:
            if not place.get().scope:
                stack.enter_context(scopes.Block("ToolLoop", None, None, ()))
            guard = Guard(current(), loop.max_rounds, loop.timeout, limits.loop_finder() if loop.stop_on_loop else None)
            # Rounds are counted here, as the conversation may hold other requests, such as the summariser's.
            guard.shares = True
            stack.callback(entered.reset, entered.set((*entered.get(), guard)))
            with limits.stopping(guard):
                async with (
                    limits.cancelled_at_deadline(guard) if isinstance(self._runner, Awaiting) else AsyncExitStack()
                ):
                    text = await self._converse(guard)
            if not guard.reached:
                return Answer(text, self._messages)
            return await self._fall_back(LimitReached(*guard.reached))

    async def _converse(self, guard: Guard) -> str:
        loop = self._loop
        drafting = loop.answer_temperature not in (None, loop.temperature)
        while True:
            guard.admit_round(self._recording)
            group = (
                await self._runner.call(partial(self._group, self._messages)) if callable(self._group) else self._group
            )
            # A choice that stayed forced would never let the model answer.
            choice = self._choice if self._choice == "none" or not self._rounds else None
            message, calls = await self._ask(group, choice, loop.temperature, None if drafting else self._on_text)
            if guard.reached:  # the deadline cut the reply short
                return ""
            if not calls:
                break
            self._messages.append(message)
            self._open = calls
            await loop.toolbox._answer(calls, group, self._runner)
            self._close_calls()
        if drafting:
            message = await self._reworded(message, group)
        self._messages.append(message)
        return text_of(message["content"]) or text_of(message.get("refusal"))

    async def _reworded(self, draft: dict[str, Json], group: Groups) -> dict[str, Json]:
        """Only a reply shows that it is the last, so it is asked for again. If no text comes, the draft stands."""
        if self._rounds != self._loop.max_rounds:
            with suppress(openai.APIStatusError):  # a refusal comes before any text is streamed, and is recorded
                message, calls = await self._ask(group, "none", self._loop.answer_temperature, self._on_text)
                if message["content"] and not calls:
                    return message
        if self._on_text:
            await self._runner.call(partial(self._on_text, text_of(draft["content"])))
        return draft

    async def _ask(
        self, group: Groups, choice: Json, temperature: float | None, on_text: OnText | None
    ) -> tuple[dict[str, Json], list[Call]]:
        request = self._settings(group, choice, temperature)
        self._tools = request.get("tools", [])
        request["messages"], compacted = await self._compactor.compacted(self._messages)
        self._rounds += 1
        try:
            reply = await ask(self._loop.client, request, self._runner, on_text)
        finally:
            if compacted:  # only now, so that it is recorded in the round that it shortened
                act("compaction", compacted)
        assert reply.message
        message, calls = resendable(reply.message.raw, len(self._messages))
        if reply.truncated and calls and not reply.message.calls[-1].arguments.strip():
            calls[-1].arguments = "{"  # cut off before they began, which must not pass for "no arguments"
        return message, calls

    def _settings(self, group: Groups, choice: Json, temperature: float | None) -> dict[str, Json]:
        """Gives all of a request except its messages."""
        request = {"model": self._loop.model, **self._loop.options}
        if temperature is not None:
            request["temperature"] = temperature
        tools = self._loop.toolbox.definitions(group)
        if isinstance(choice, str) and choice not in ("auto", "none", "required"):
            if choice not in (tool["function"]["name"] for tool in tools):
                raise ValueError(f"tool_choice names {choice}, which is not among the tools offered.")
            choice = {"type": "function", "function": {"name": choice}}
        if tools:
            request |= {"tools": tools, "tool_choice": choice} if choice else {"tools": tools}
        else:
            request.pop("parallel_tool_calls", None)  # refused where there are no tools
        if self._on_text:
            request["stream"] = True
        if request.get("stream") and request.setdefault("stream_options", {"include_usage": True}) is None:
            del request["stream_options"]
        return request

    def _close_calls(self) -> None:
        for call in self._open:
            if call.result is None:
                call.fail(f"The loop was stopped before {call.name} gave a result. It may or may not have run.")
        self._messages += [call.message() for call in self._open]
        self._open = []

    def _recording(self) -> Recording:
        """Gives this run as the loop rule reads it, with its question and tools, which may call for repeats.

        It is not compacted, so that a trimmed history hides no loop.
        """
        asked = (message for message in reversed(self._messages[: self._start]) if message.get("role") == "user")
        question = next(asked, {"role": "user", "content": "-"})
        recent = compaction.cut(self._messages[self._start :], RECENT_ROUNDS).tail
        return recording_of("", {"messages": [question, *recent], "tools": self._tools})

    async def _fall_back(self, reached: LimitReached) -> Answer:
        self._close_calls()
        fallback = self._loop.fallback
        text = await self._runner.call(partial(fallback, reached)) if callable(fallback) else fallback
        self._messages.append({"role": "assistant", "content": text})
        if self._on_text:
            await self._runner.call(partial(self._on_text, text))
        return Answer(text, self._messages, reached.limit)
