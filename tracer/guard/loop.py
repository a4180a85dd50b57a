"""A ready-made tool-calling loop for any OpenAI-compatible client. One coroutine serves `run` and `arun`."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal

import openai

from calltape.tracer.capture import scopes
from calltape.tracer.capture.http import clients
from calltape.tracer.capture.session import threads
from calltape.tracer.capture.session.live_conversation import current, place
from calltape.tracer.files.chat_log import recording_of
from calltape.tracer.guard import compaction, limits
from calltape.tracer.guard.compaction import Messages
from calltape.tracer.guard.dispatch import act
from calltape.tracer.guard.enforcer import RECENT_ROUNDS, Guard, Limit, entered
from calltape.tracer.guard.limits import LimitReached
from calltape.tracer.guard.model_apis import APIS, OnText
from calltape.tracer.guard.reply import Call, as_json
from calltape.tracer.guard.sync_async import Awaiting, Blocking, Runner, finish
from calltape.tracer.guard.temperature import Preferred, for_model, gives_way
from calltape.tracer.guard.toolbox import Groups, Toolbox
from calltape.tracer.model import Json, Recording, Reply
from calltape.tracer.providers.content import text_of

_OURS = ("model", "messages", "input", "tools", "tool_choice", "temperature")
_TEMPERATURE = Preferred(0.1)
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
    temperature: float | None = _TEMPERATURE
    answer_temperature: float | None = None
    max_rounds: int | None = 10
    timeout: float | None = None
    stop_on_loop: bool = True
    fallback: str | Callable[[LimitReached], Any] = _APOLOGY
    keep_rounds: int | None = None
    shorten_results: int | None = None
    summarize: Callable[[list[Any]], Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    api: Literal["chat", "responses"] = "chat"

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
        if self.api not in APIS:
            raise ValueError(f'api must be "chat" or "responses", not {self.api!r}.')
        if refused := [name for name in APIS[self.api].refused_options if self.options.get(name)]:
            raise ValueError(
                f"The loop keeps the history and waits for each reply, so options cannot have {refused[0]}."
            )

    def run(
        self,
        messages: str | Iterable[Any],
        *,
        group: Groups | Callable[[list[Any]], Groups] = None,
        tool_choice: str | dict[str, Any] | None = None,
        on_text: OnText | None = None,
    ) -> Answer:
        """Runs the loop on a question, or on a history, which is not changed. `on_text` gets each streamed piece."""
        if APIS[self.api].is_async(self.client):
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
        if not APIS[self.api].is_async(self.client):
            raise TypeError("The client is not async: use openai.AsyncOpenAI, or call run() instead.")
        return await _Run(self, messages, group, tool_choice, on_text, Awaiting()).answer()


@dataclass(frozen=True, slots=True)
class _Said:
    """A reply, as the history keeps it."""

    items: Messages
    calls: list[Call]
    text: str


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
        self._api, self._temperature = APIS[loop.api], for_model(loop.model, loop.temperature)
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
            said = await self._ask(group, choice, self._temperature, None if drafting else self._on_text)
            if guard.reached:  # the deadline cut the reply short
                return ""
            if not said.calls:
                break
            self._messages += said.items
            self._open = said.calls
            await loop.toolbox._answer(said.calls, group, self._runner)
            self._close_calls()
        if drafting:
            said = await self._reworded(said, group)
        self._messages += said.items
        return said.text

    async def _reworded(self, draft: _Said, group: Groups) -> _Said:
        """Only a reply shows that it is the last, so it is asked for again. If no text comes, the draft stands."""
        if self._rounds != self._loop.max_rounds:
            with suppress(openai.APIStatusError):  # a refusal comes before any text is streamed, and is recorded
                said = await self._ask(group, "none", self._loop.answer_temperature, self._on_text)
                if said.text and not said.calls:
                    return said
        if self._on_text:
            await self._runner.call(partial(self._on_text, draft.text))
        return draft

    async def _ask(self, group: Groups, choice: Json, temperature: float | None, on_text: OnText | None) -> _Said:
        request = self._settings(group, choice, temperature)
        self._tools = request.get("tools", [])
        request[self._api.provider.HISTORY], compacted = await self._compactor.compacted(self._messages)
        self._rounds += 1
        try:
            reply = await self._reply_to(request, temperature, on_text)
        finally:
            if compacted:  # only now, so that it is recorded in the round that it shortened
                act("compaction", compacted)
        assert reply.message
        items, calls = self._api.kept(reply.message, len(self._messages), request)
        if reply.truncated and calls and not reply.message.calls[-1].arguments.strip():
            calls[-1].arguments = "{"  # cut off before they began, which must not pass for "no arguments"
        texts = (text_of(item.get("content")) or text_of(item.get("refusal")) for item in items if "role" in item)
        return _Said(items, calls, "\n".join(filter(None, texts)))

    async def _reply_to(self, request: dict[str, Json], temperature: float | None, on_text: OnText | None) -> Reply:
        """Only this run remembers a refused temperature, so that each conversation replays as it was recorded."""
        try:
            return await self._api.ask(self._loop.client, request, self._runner, on_text)
        except openai.APIError as error:
            if not gives_way(temperature, error):
                raise
        act("dropped_temperature", "Asked again with no temperature. ToolLoop(temperature=None) saves this request.")
        self._temperature = None
        del request["temperature"]
        return await self._api.ask(self._loop.client, request, self._runner, on_text)

    def _settings(self, group: Groups, choice: Json, temperature: float | None) -> dict[str, Json]:
        """Gives all of a request except its messages."""
        request = {"model": self._loop.model, **self._loop.options}
        if temperature is not None:
            request["temperature"] = float(temperature) if isinstance(temperature, Preferred) else temperature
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
        return self._api.spelled(request)

    def _close_calls(self) -> None:
        for call in self._open:
            if call.result is None:
                call.fail(f"The loop was stopped before {call.name} gave a result. It may or may not have run.")
        self._messages += map(self._api.result, self._open)
        self._open = []

    def _recording(self) -> Recording:
        """Gives this run as the loop rule reads it, with its question and tools, which may call for repeats.

        It is not compacted, so that a trimmed history hides no loop.
        """
        asked = (message for message in reversed(self._messages[: self._start]) if message.get("role") == "user")
        question = next(asked, {"role": "user", "content": "-"})
        recent = compaction.cut(self._messages[self._start :], RECENT_ROUNDS).tail
        provider = self._api.provider
        return recording_of("", {provider.HISTORY: [question, *recent], "tools": self._tools}, provider.NAME)

    async def _fall_back(self, reached: LimitReached) -> Answer:
        self._close_calls()
        fallback = self._loop.fallback
        text = await self._runner.call(partial(fallback, reached)) if callable(fallback) else fallback
        self._messages.append({"role": "assistant", "content": text})
        if self._on_text:
            await self._runner.call(partial(self._on_text, text))
        return Answer(text, self._messages, reached.limit)
