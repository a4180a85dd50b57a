"""The two OpenAI APIs that the ready-made loop speaks: how each sends a request, and keeps a reply in a history."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import openai

from calltape.tracer.guard.compaction import Messages
from calltape.tracer.guard.reply import Call, as_json, resendable, sendable_json
from calltape.tracer.guard.sync_async import Runner
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Message, Reply
from calltape.tracer.providers import CHAT, PROVIDERS
from calltape.tracer.providers.base import Object, Provider
from calltape.tracer.providers.content import text_of

OnText = Callable[[str], object]


class ModelApi(ABC):
    provider: Provider
    refused_options: tuple[str, ...] = ()  # beside those that the loop sets in every API

    @abstractmethod
    def create(self, client: Any) -> Any:
        """Gives the client's method that sends a request."""

    @abstractmethod
    def text_in(self, event: Object) -> str:
        """Reads the piece of the answer that an event of a stream brings."""

    @abstractmethod
    def kept(self, reply: Message, place: int, request: Object) -> tuple[Messages, list[Call]]:
        """Gives a reply as it goes into the history at this place, and its calls."""

    @abstractmethod
    def result(self, call: Call) -> Object: ...

    def spelled(self, request: Object) -> Object:
        """Rewrites a request whose tools are in Chat Completions form."""
        return request

    def is_async(self, client: Any) -> bool:
        return inspect.iscoroutinefunction(inspect.unwrap(self.create(client)))

    async def ask(self, client: Any, request: Object, runner: Runner, on_text: OnText | None) -> Reply:
        """Returns a reply that has a message. A provider's failure is raised as the SDK's own kind of error."""
        response = await runner.call(partial(self.create(client), **request))
        body = await self._streamed(response, runner, on_text) if request.get("stream") else as_json(response)
        reply = self.provider.reply(as_dict(body))
        if reply.error or not reply.message:  # gateways send errors under status 200, which the SDK takes for a reply
            said = reply.error.message if reply.error else f"The provider sent no reply: {str(body)[:200]}"
            http = sys.modules.get("httpx2") or sys.modules["httpx"]  # whichever the SDK has brought
            raise openai.APIError(said, http.Request("POST", self.provider.PATHS[0].lstrip("/")), body=body)
        return reply

    async def _streamed(self, stream: Any, runner: Runner, on_text: OnText | None) -> Object:
        events = []
        try:
            async for chunk in runner.items(stream):
                events.append(event := as_dict(as_json(chunk)))
                if on_text and (text := self.text_in(event)):
                    await runner.call(partial(on_text, text))
        finally:
            if close := getattr(stream, "close", None):
                await runner.call(close)
        return self.provider.assemble(events)


class ChatCompletions(ModelApi):
    provider = CHAT

    def create(self, client: Any) -> Any:
        return client.chat.completions.create

    def text_in(self, event: Object) -> str:
        first = next(iter(as_dicts(event.get("choices"))), {})
        return text_of(as_dict(first.get("delta")).get("content"))

    def kept(self, reply: Message, place: int, request: Object) -> tuple[Messages, list[Call]]:
        message, calls = resendable(reply.raw, place)
        return [message], calls

    def result(self, call: Call) -> Object:
        return call.message()

    def spelled(self, request: Object) -> Object:
        if request.get("stream") and request.setdefault("stream_options", {"include_usage": True}) is None:
            del request["stream_options"]
        return request


class Responses(ModelApi):
    provider = PROVIDERS["responses"]
    refused_options = ("conversation", "background")  # the loop sends the whole history, and waits for each reply

    def create(self, client: Any) -> Any:
        return client.responses.create

    def text_in(self, event: Object) -> str:
        return as_text(event.get("delta")) if event.get("type") == "response.output_text.delta" else ""

    def kept(self, reply: Message, place: int, request: Object) -> tuple[Messages, list[Call]]:
        """Every item stays, reasoning too, unless the server would refuse it."""
        output = as_dicts(sendable_json(reply.raw))
        if request.get("store") is False:  # reasoning that came with only an id cannot be looked up again
            output = self.provider.echo(replace(reply, raw=output))
        items = [{key: value for key, value in item.items() if value is not None} for item in output]
        while items and items[-1].get("type") == "reasoning":  # cut off, and refused without what it led to
            items.pop()
        asked = [item for item in items if item.get("type") == "function_call"]
        mended, calls = resendable(
            {"tool_calls": [{"id": item.get("call_id"), "function": item} for item in asked]}, place
        )
        for item, call in zip(asked, mended.get("tool_calls", ()), strict=True):
            item.update(call["function"], call_id=call["id"])
        return items or [{"role": "assistant", "content": ""}], calls

    def result(self, call: Call) -> Object:
        return {"type": "function_call_output", "call_id": call.id, "output": call.result}

    def spelled(self, request: Object) -> Object:
        if "tools" in request:  # this API is strict unless it is told otherwise
            request["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in request["tools"]]
        if forced := as_dict(as_dict(request.get("tool_choice")).get("function")):
            request["tool_choice"] = {"type": "function", **forced}
        return request


APIS: dict[str, ModelApi] = {api.provider.NAME: api for api in (ChatCompletions(), Responses())}
