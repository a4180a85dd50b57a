"""Training data: ShareGPT as LLaMA-Factory, Hermes and Glaive write it, and ms-swift. Its calls have no ids."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from calltape.tracer.files.forms import text_calls
from calltape.tracer.files.forms.base import Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import content_of, is_part, parts_of, reasoning_in, text_part, tools_in
from calltape.tracer.files.forms.chat_writer import ChatWriter, calls_in
from calltape.tracer.files.forms.roles import CALL, RESULT, role_of, usual_role
from calltape.tracer.jsontext import as_dict, as_dicts, as_text, parsed
from calltape.tracer.model import Json, ToolCall

_RESULT_ROLES = (RESULT, "tool", "function")


@dataclass(frozen=True, slots=True)
class _Turn:
    role: str  # empty if it is not known
    content: Json
    fields: Object


def _owns(messages: list[Object]) -> bool:
    return any(map(_is_a_turn, messages)) or any(itertools.starmap(_answers_text, itertools.pairwise(messages)))


def _is_a_turn(message: Object) -> bool:
    if "role" not in message:
        return ("from" in message and "value" in message) or _is_an_exchange(message)
    has_values = any("value" in part and "type" in part for part in as_dicts(message.get("content")))
    return usual_role(message["role"]) in (CALL, RESULT) or (has_values and usual_role(message["role"]) != "tool")


def _is_an_exchange(message: Object) -> bool:
    """Whether it is ms-swift's `{"human": ..., "assistant": ...}`."""
    return len(message) == 2 and sorted(map(usual_role, message)) == ["assistant", "user"]


def _answers_text(before: Object, message: Object) -> bool:
    """Whether a result without an id follows a reply whose calls are only text."""
    if message.get("tool_call_id") or before.get("tool_calls") or not isinstance(before.get("content"), str):
        return False
    return _turn(message).role in _RESULT_ROLES and text_calls.has_calls(before["content"])


def _turn(message: Json) -> _Turn:
    fields = as_dict(message)
    role, content = usual_role(fields.get("from", fields.get("role"))), fields.get("value", fields.get("content"))
    is_tagged_result = role == "user" and isinstance(content, str) and content.lstrip().startswith("<tool_response>")
    return _Turn(RESULT if is_tagged_result else role, content, fields)


def _turns(log: Object) -> Iterator[_Turn]:
    """Yields the turns. A preference pair ends with the reply that was chosen."""
    for message in (*log["messages"], *as_dicts([log.get("chosen")])):
        if _is_an_exchange(as_dict(message)):
            turns = [_turn({"from": role, "value": said}) for role, said in message.items()]
            yield from sorted(turns, key=lambda turn: turn.role != "user")
        else:
            yield _turn(message)


def _request(log: Object) -> Object:
    turns = list(_turns(log))
    own_system = next((as_text(turn.content) for turn in turns[:1] if turn.role == "system"), "")
    system = own_system or as_text(log.get("system") or log.get("system_prompt"))
    declared = text_calls.declared_tools(system)
    write = functools.partial(_write, turns, bool(declared or text_calls.CALL_TAG.search(system)))
    messages = ChatWriter(None if own_system else system, by_name=True).write(range(len(turns)), write)
    return {"messages": messages, "tools": tools_in(log.get("tools")) or tools_in(declared)}


def _write(turns: list[_Turn], calls_in_text: bool, chat: ChatWriter, index: int) -> None:
    turn, following = turns[index], [turn.role for turn in turns[index + 1 : index + 2]]
    is_answered = any(role in _RESULT_ROLES for role in following)
    role = turn.role or role_of(turn.fields.get("from", turn.fields.get("role")))
    if not turn.fields.keys() & {"value", "content", "tool_calls"}:
        raise not_understood("A turn", turn.fields)
    if role in (CALL, "assistant"):
        chat.reply(*_reply(turn, is_answered, calls_in_text), joins=role == CALL)
    elif role in _RESULT_ROLES:
        _write_results(chat, turn, [each.role for each in turns[max(0, index - 2) : index]], is_answered)
    else:
        chat.say(role, _parts(turn.content))


def _parts(content: Json) -> Json:
    """Rewrites LLaMA-Factory's typed parts, which hold their text as `value`."""
    if not (parts := as_dicts(content)) or not all("type" in part and "value" in part for part in parts):
        return content
    parts = [text_part(part["value"]) if part["type"] == "text" else part for part in parts]
    if strange := next((part for part in parts if not is_part(part)), None):
        raise not_understood("A part of the type", strange["type"])
    return parts


def _reply(turn: _Turn, is_answered: bool, calls_in_text: bool) -> tuple[Json, list[ToolCall], str]:
    listed = calls_in(turn.fields.get("tool_calls") or turn.fields.get("function_call"))
    if isinstance(turn.content, list) and turn.role != CALL:
        return _typed_reply(turn.content, listed, reasoning_in(turn.fields))
    thought, text = text_calls.thought_and_text(as_text(turn.content))
    thought = thought or reasoning_in(turn.fields)
    is_tagged = bool(text_calls.CALL_TAG.search(text))
    if listed:
        return text, listed, thought
    if turn.role == CALL and not is_tagged:
        return None, text_calls.written_calls(text), thought
    # A tag that nothing answers, and that the prompt did not ask for, is a call that leaked into the text.
    if turn.role == CALL or (is_answered and text_calls.has_calls(text)) or (is_tagged and calls_in_text):
        return *text_calls.marked_calls(text), thought
    if is_answered and text.lstrip().startswith(("[", "{")):
        return None, text_calls.written_calls(text), thought
    return text, [], thought


def _typed_reply(content: list[Json], listed: list[ToolCall], thought: str) -> tuple[Json, list[ToolCall], str]:
    said, thoughts = [], [thought]
    for part in content:
        if as_dict(part).get("type") == "tool_call":
            listed += text_calls.written_calls(part.get("value"))
        elif as_dict(part).get("type") == "reasoning":
            thoughts.append(as_text(part.get("value")))
        else:
            said.append(part)
    return _parts(said) or None, listed, "\n".join(filter(None, thoughts))


def _write_results(chat: ChatWriter, turn: _Turn, roles_before: list[str], more_follow: bool) -> None:
    """Writes the results in a turn. LLaMA-Factory's turns alternate, so one may have to answer several calls."""
    content = content_of(parts_of(_parts(turn.content)))
    call_id, name = turn.fields.get("tool_call_id"), turn.fields.get("name")
    one_call_a_turn = roles_before == [CALL, CALL]  # as in ms-swift, where each result has a turn too
    follows_the_calls = roles_before[-1:] in ([CALL], ["assistant"])
    answers_all = follows_the_calls and not (one_call_a_turn or more_follow or call_id or name)
    wanted = chat.awaited if answers_all else 1
    if pieces := _divided(content, wanted) if isinstance(content, str) else []:
        for piece in pieces:
            fields = as_dict(parsed(piece)) if _is_named(piece) else {"content": piece}
            chat.result(fields["content"], fields.get("tool_call_id"), fields.get("name"))
    elif wanted > 1 and roles_before[-1] == CALL:
        chat.shared_result(content, [None] * wanted)
    else:
        chat.result(content, call_id, name)


def _divided(text: str, wanted: int) -> list[Json]:
    """Divides a turn into results by its tags, or else into as many values or lines as there are calls."""
    if tagged := text_calls.tagged_results(text):
        return tagged
    if wanted < 2:
        return []
    values, lines = text_calls.listed_values(text), text.strip().split("\n")
    if len(values) == wanted or (values and all(map(_is_named, values))):
        return values
    return lines if len(lines) == wanted and not values else []


def _is_named(result: Json) -> bool:
    """Whether a result is in Hermes's envelope."""
    return as_dict(parsed(result)).keys() - {"tool_call_id"} == {"name", "content"}


DIALECT = Dialect(_owns, _request, logs_only=True)
