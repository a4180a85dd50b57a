"""The results of tau2-bench. A conversation is what the agent saw, which leaves out the simulated user's own tools."""

from collections.abc import Iterator

from calltape.tracer.files.forms.base import Container, Dialect, Object, not_understood
from calltape.tracer.files.forms.chat_parts import function, reasoning_in, tools_in
from calltape.tracer.files.forms.chat_writer import ChatWriter, calls_in
from calltape.tracer.files.forms.roles import role_of, usual_role
from calltape.tracer.jsontext import as_dict, as_dicts, as_list
from calltape.tracer.model import Json


def _unpack(results: Object) -> Iterator[Object]:
    info = as_dict(results.get("info"))
    environment = as_dict(info.get("environment_info"))
    signatures = as_dicts(list(as_dict(environment.get("tool_defs")).values()))
    tools = [function(tool.get("name"), tool.get("doc"), tool.get("params")) for tool in signatures]
    for simulation in map(as_dict, results["simulations"]):
        policy = simulation.get("policy") or environment.get("policy")
        messages = as_list(simulation.get("messages"))
        if policy and messages and as_dict(messages[0]).get("role") != "system":
            messages = [{"role": "system", "content": policy}, *messages]
        model = as_dict(info.get("agent_info")).get("llm")
        yield {"id": simulation.get("id"), "model": model, "tools": tools or None, "messages": messages}


def _owns(messages: list[Object]) -> bool:
    calls = [call for message in messages for call in as_dicts(message.get("tool_calls"))]
    results = [each for each in messages if usual_role(each.get("role")) == "tool" and "tool_call_id" not in each]
    has_flat_calls = any("name" in call for call in calls)
    is_marked = any(each.keys() & {"requestor", "tool_messages"} for each in calls + results)
    return is_marked or any("id" in result and (has_flat_calls or "error" in result) for result in results)


def _request(log: Object) -> Object:
    users_calls: list[Json] = []

    def write(chat: ChatWriter, message: Json) -> None:
        role = role_of(as_dict(message).get("role"))
        if not message.keys() & {"content", "tool_calls", "tool_messages"}:
            raise not_understood("A message", message)
        if role == "tool":
            for result in as_dicts(message.get("tool_messages")) or [message]:
                if result.get("requestor", "user" if users_calls else "assistant") != "user":
                    call_id = result.get("tool_call_id", result.get("id"))
                    chat.result(result.get("content"), call_id, failed=result.get("error") is True)
            return
        users_calls[:] = as_list(message.get("tool_calls")) if role == "user" else []
        if role == "assistant":
            chat.reply(message.get("content"), calls_in(message.get("tool_calls")), _reasoning(message))
        elif message.get("content") or not users_calls:
            chat.say(role, message.get("content"))

    return {
        "messages": ChatWriter(log.get("system")).write(log["messages"], write),
        "tools": tools_in(log.get("tools")),
    }


def _reasoning(message: Object) -> str:
    """Reads the reasoning from the model's raw reply, which is a response, its choice or its message."""
    raw = as_dict(message.get("raw_data"))
    choice = next(iter(as_dicts(raw.get("choices"))), raw)
    return reasoning_in(as_dict(choice.get("message")) or choice)


CONTAINER = Container(lambda fields: isinstance(fields.get("simulations"), list), _unpack)
DIALECT = Dialect(_owns, _request, logs_only=True)
