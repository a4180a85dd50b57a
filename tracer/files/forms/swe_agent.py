"""SWE-agent's trajectories. Their `history` is what the model was sent; their `trajectory` only repeats it."""

from collections import defaultdict
from collections.abc import Iterator

from calltape.tracer.files.forms.base import Container, Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import parts_of, reasoning_in, tools_in
from calltape.tracer.files.forms.chat_writer import ChatWriter, call_of, calls_in
from calltape.tracer.files.forms.roles import role_of
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, as_text, parsed
from calltape.tracer.model import Json


def _runs(fields: Object) -> list[Object]:
    """Lists a file's runs. It has several where the agent was told to retry."""
    runs = as_dicts(fields.get("attempts")) or [fields]
    return [run for run in runs if "trajectory" in run and as_list(run.get("history"))]


def _unpack(fields: Object) -> Iterator[Object]:
    for run in _runs(fields):
        settings = as_dict(parsed(run.get("replay_config")))
        model = as_dict(as_dict(settings.get("agent")).get("model")).get("name")
        name = as_dict(settings.get("problem_statement")).get("id") or run.get("instance_id") or run.get("id")
        by_agent = defaultdict[str, list[Json]](list)  # each agent is sent only its own messages
        agent = next((each["agent"] for each in as_dicts(run["history"]) if "agent" in each), None)
        for message in run["history"]:
            agent = as_dict(message).get("agent", agent)
            by_agent[as_text(agent)].append(message)
        for messages in by_agent.values():
            yield {"id": name, "model": model, "tools": run.get("tools"), "messages": messages}


def _owns(messages: list[Object]) -> bool:
    return any("tool_call_ids" in message or {"thought", "action", "agent"} <= message.keys() for message in messages)


def _request(log: Object) -> Object:
    ran_a_command = False

    def write(chat: ChatWriter, message: Json) -> None:
        nonlocal ran_a_command
        role = role_of(as_dict(message).get("role"))
        if not message.keys() & {"content", "tool_calls"}:
            raise not_understood("A message", message)
        content, is_output, ran_a_command = message.get("content"), ran_a_command, False
        if message.get("is_demo"):  # a part of the prompt, which the model never wrote
            chat.say("user", [*parts_of(content), *parts_of(message.get("tool_calls") or None)] or None)
        elif role == "assistant":
            calls = calls_in(message.get("tool_calls"))
            if not calls and (command := as_text(message.get("action")).strip()):
                # Without function calling, the command is parsed from the text, and its output is the user's turn.
                calls, ran_a_command = [call_of(None, "bash", {"command": command})], True
            chat.reply(content, calls, reasoning_in(message))
        elif role == "tool" or (role == "user" and is_output):
            chat.shared_result(content, as_list(message.get("tool_call_ids")) or [message.get("tool_call_id")])
        else:
            chat.say(role, content)

    return {
        "messages": ChatWriter(log.get("system")).write(log["messages"], write),
        "tools": tools_in(log.get("tools")),
    }


CONTAINER = Container(lambda fields: bool(_runs(fields)), _unpack)
DIALECT = Dialect(_owns, _request, logs_only=True)
