"""Puts a Chat Completions stream together into the plain response that the model meant.

Compatible servers leave `index` out, send it as 0 for every call, or repeat the id and the name in every chunk.
So a delta opens a new call when it brings a new id, and otherwise goes by its index or to the latest call.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_text
from calltape.tracer.model import Json
from calltape.tracer.providers import sse
from calltape.tracer.providers.content import extend, joined


@dataclass
class _Call:
    fields: dict[str, Json] = field(default_factory=dict)
    function: dict[str, Json] = field(default_factory=dict)

    @property
    def closed(self) -> bool:
        """Its arguments so far end as an object does."""
        pieces = self.function.get("arguments") or self.function.get("input") or ()
        return next((text for piece in reversed(pieces) if (text := piece.rstrip())), "").endswith("}")

    def add(self, function: dict[str, Json]) -> None:
        for key, value in function.items():
            if key == "name":
                held, name = self.function.get("name", ""), as_text(value)
                self.function["name"] = name if name.startswith(held) else held + name
            elif piece := as_text(value):
                extend(self.function, key, piece)


@dataclass
class _Choice:
    message: dict[str, Json] = field(default_factory=lambda: {"role": "assistant", "content": None})
    finish_reason: Json = None
    calls: list[_Call] = field(default_factory=list)
    by_index: dict[int, _Call] = field(default_factory=dict)
    by_id: dict[tuple[int | None, str], _Call] = field(default_factory=dict)
    legacy: _Call = field(default_factory=_Call)

    def add(self, delta: dict[str, Json]) -> None:
        for key, value in delta.items():
            if key == "tool_calls":
                for part in as_dicts(value):
                    self._add_call(part)
            elif key == "function_call":
                self.legacy.add(as_dict(value))
            elif not value or key == "role":
                continue
            elif isinstance(value, str):
                extend(self.message, key, value)
            elif key == "content":  # a list of parts
                extend(self.message, key, "".join(as_text(part.get("text")) for part in as_dicts(value)))
            elif isinstance(value, list) and type(self.message.setdefault(key, [])) is list:
                self.message[key] += value
            else:
                self.message[key] = value

    def _add_call(self, part: dict[str, Json]) -> None:
        kind = "custom" if part.get("custom") else "function"
        function = as_dict(part.get(kind))
        index = None if part.get("index") is None else as_count(part["index"])
        call_id = as_text(part.get("id"))
        current = self.by_index.get(index) if index is not None else (self.calls[-1] if self.calls else None)
        call = self.by_id.get((index, call_id), current)
        if call is None or _opens_another(call, call_id, function):
            self.calls.append(call := _Call({"type": kind}))
        if index is not None:
            self.by_index[index] = call
        if call_id:
            self.by_id[index, call_id] = call
        for key, value in part.items():
            if key not in ("index", "type", "function", "custom") and value is not None and not call.fields.get(key):
                call.fields[key] = value
        call.add(function)

    def whole(self, index: int) -> dict[str, Json]:
        message = joined(self.message)
        if self.calls:
            message["tool_calls"] = [{**call.fields, call.fields["type"]: joined(call.function)} for call in self.calls]
        if self.legacy.function:
            message["function_call"] = joined(self.legacy.function)
        return {"index": index, "message": message, "finish_reason": self.finish_reason}


def _opens_another(call: _Call, call_id: str, function: dict[str, Json]) -> bool:
    """Whether a delta starts another call. It needs a name, as some servers give each chunk a fresh id."""
    if not (function.get("name") and call.function.get("name")):
        return False
    if call_id and call.fields.get("id"):
        return bool(call_id != call.fields["id"])
    return call.closed and as_text(function.get("arguments")).lstrip()[:1] in ("{", "")


def assemble(events: Iterable[dict[str, Json]]) -> dict[str, Json]:
    events = list(events)
    body = {key: value for event in events for key, value in event.items() if value}
    choices: dict[int, _Choice] = {}
    for event in events:
        for part in as_dicts(event.get("choices")):
            if (choice := choices.get(index := as_count(part.get("index")))) is None:
                choice = choices[index] = _Choice()
            choice.add(as_dict(part.get("delta")))
            choice.finish_reason = part.get("finish_reason") or choice.finish_reason
            for key in ("error", "usage"):
                if part.get(key):
                    body[key] = part[key]
    return {**body, "object": "chat.completion", "choices": [choices[i].whole(i) for i in sorted(choices)]}


def written(body: dict[str, Json], size: int) -> str:
    """Does the reverse of `assemble`, as OpenAI would."""
    choice = body["choices"][0]
    said = dict(choice["message"])
    text, calls, legacy = (said.pop(key, None) for key in ("content", "tool_calls", "function_call"))
    deltas: list[Json] = [said | {"role": "assistant"}, *({"content": each} for each in sse.pieces(text or "", size))]
    for index, call in enumerate(calls or [{"function": legacy}] * bool(legacy)):
        head = {**call, "function": {"name": call["function"]["name"], "arguments": ""}}
        rest = ({"function": {"arguments": each}} for each in sse.pieces(call["function"]["arguments"], size))
        for part in (head, *rest):
            deltas.append({"tool_calls": [part | {"index": index}]} if calls else {"function_call": part["function"]})
    parts = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": choice["finish_reason"]}]
    chunk = {key: body.get(key) for key in ("id", "model", "created")} | {"object": "chat.completion.chunk"}
    return sse.written(chunk | {"choices": [part | {"index": 0}]} for part in parts) + "data: [DONE]\n\n"
