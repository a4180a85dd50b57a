"""Reads a model's reply, from an SDK's object or plain JSON, and makes it safe to send back."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from calltape.tracer.jsontext import as_dicts, dumps
from calltape.tracer.model import Json
from calltape.tracer.providers import CHAT
from calltape.tracer.symptoms.analysis.json_arguments import parse


@dataclass(slots=True)
class Call:
    id: str  # as the history has it
    name: str
    arguments: str  # as the model wrote them
    own_id: bool  # the server gave this id, and to this call alone
    result: str | None = None

    def message(self) -> dict[str, Json]:
        return {"role": "tool", "tool_call_id": self.id, "content": self.result}

    def fail(self, reason: str) -> None:
        self.result = sendable(dumps({"error": reason}).decode())


def as_json(value: Any) -> Json:
    """Gives an SDK's object as the server sent it, with the fields that the SDK does not know."""
    return value.model_dump(exclude_unset=True, warnings=False) if hasattr(value, "model_dump") else value


def sendable(text: str) -> str:
    """Makes a text safe to send. A lone surrogate cannot be encoded, and would make the SDK raise."""
    return text.encode("utf-8", "replace").decode()


def sendable_json(value: Json) -> Json:
    return json.loads(sendable(json.dumps(value, ensure_ascii=False, default=str)))


def resendable(reply: dict[str, Json], place: int = 0) -> tuple[dict[str, Json], list[Call]]:
    """Gives the reply as it goes into the history, and its calls.

    Servers refuse their own output: broken arguments, an empty id, one id twice. All else stays as it came, since some
    need their reasoning and signatures back. `place` is the reply's in the history, and tells new ids apart.
    """
    given = {key: value for key, value in sendable_json(reply).items() if value not in (None, [])}
    message = {"role": "assistant", "content": None} | given
    asked = CHAT.message(message).calls
    raws = as_dicts(message.pop("tool_calls", None)) or [{} for _ in asked]
    message.pop("function_call", None)
    counts, taken = Counter(call.id for call in asked), set[str]()
    calls, sent = [], []
    for index, (call, raw) in enumerate(zip(asked, raws, strict=True)):
        # Nine letters or digits, which is all that Mistral takes, and the same in a replay.
        made_up = hashlib.sha256(f"{place} {index} {call.name} {call.arguments}".encode()).hexdigest()[:9]
        call_id = call.id if call.id and call.id not in taken else made_up
        taken.add(call_id)
        arguments = "{}" if call.arguments.strip() in ("", "null") else call.arguments  # how servers spell "none"
        calls.append(Call(call_id, call.name, arguments, own_id=bool(call.id) and counts[call.id] == 1))
        extras = {key: value for key, value in raw.items() if key not in ("index", "custom") and value is not None}
        function = {"name": call.name or "unnamed", "arguments": "{}" if parse(arguments).flaw else arguments}
        sent.append(extras | {"id": call_id, "type": "function", "function": function})
    if sent:
        message["tool_calls"] = sent
    elif message["content"] is None:
        message["content"] = ""
    return message, calls
