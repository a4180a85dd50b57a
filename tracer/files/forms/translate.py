"""Rewrites a log, a request or a response in any dialect as one that calltape's own APIs can read."""

from calltape.tracer.files import chat_log
from calltape.tracer.files.forms import DIALECTS, native
from calltape.tracer.files.forms.base import Dialect, Object, not_understood
from calltape.tracer.jsontext import as_dict, as_dicts, as_list, parsed
from calltape.tracer.model import Json
from calltape.tracer.providers import provider_of_response, sse

_OTHER_NAMES = ("conversations", "conversation", "contents", "history", "chat_history", "traj")  # of "messages"


def is_message(value: Json) -> bool:
    """Whether a value is one message in any dialect, and no log."""
    if not isinstance(value, dict) or "messages" in value:
        return False
    return chat_log.is_message(value) or dialect_of([value]) is not None


def dialect_of(messages: list[Json], *, sent: bool = False) -> Dialect | None:
    """Finds the dialect of a log's messages or, with `sent`, of a request's. The native APIs have none."""
    objects = as_dicts(messages)
    return next((each for each in DIALECTS if not (sent and each.logs_only) and each.owns(objects)), None)


def with_messages(fields: Object) -> Object:
    """Gives a log's messages the usual name, if it has them under another, and makes them one list."""
    batch = as_list(fields.get("messages"))
    if len(batch) == 1 and as_dicts(batch[0]):  # LangChain gives a model a batch, and traces each item apart
        return fields | {"messages": batch[0]}
    if "messages" in fields or isinstance(fields.get("input"), list):
        return fields
    if isinstance(contents := fields.get("contents"), str | dict | list) and contents:  # Gemini's SDK takes bare text
        listed = contents if isinstance(contents, list) else [contents]
        return fields | {"messages": [{"parts": each} if isinstance(each, str) else each for each in listed]}
    others = (parsed(fields[name]) for name in _OTHER_NAMES if name in fields)
    return next((fields | {"messages": listed} for listed in others if as_dicts(listed)), fields)


def log(fields: Object, *, sent: bool = False) -> Object:
    """Rewrites an object with `messages` or `input`. Raises InputError for what it does not understand."""
    key = "messages" if "messages" in fields else "input"
    messages = parsed(fields[key])
    if not isinstance(messages, list) or len(messages) > chat_log.MOST_MESSAGES or native.is_ordinary(messages):
        return fields  # `chat_log` refuses the first two
    if dialect := dialect_of(messages, sent=sent):
        return _rewritten(fields | {"messages": messages}, dialect)
    native.check(messages)
    return fields | {key: native.with_usual_roles(messages)}


def _rewritten(fields: Object, dialect: Dialect) -> Object:
    members = fields | {"system": None} | dialect.request(fields)
    return {name: value for name, value in members.items() if name == "messages" or value not in (None, [])}


def response(body: Json) -> Object | None:
    """Rewrites the response of an API that calltape does not know itself. Gives None for any other value."""
    return next(filter(None, (each.response(body) for each in DIALECTS if each.response)), None)


def pair(request: Object, body: Json, *, refused: bool) -> tuple[Object, Json]:
    """Rewrites a request with its response. What a native API has refused stays as it was sent: it shows the fault."""
    fields = with_messages(request)
    messages = fields.get("messages")
    if not isinstance(messages, list):
        return request, body
    is_ordinary = native.is_ordinary(messages)
    dialect = None if is_ordinary else dialect_of(messages, sent=True)
    if dialect and (dialect.response or not refused):
        request = chat_log.request_members(_rewritten(fields, dialect))
    elif "messages" in request and not (refused or is_ordinary):
        request = request | {"messages": native.with_usual_roles(messages)}
    if provider_of_response(body) or refused:
        return request, body
    if is_message(body):
        return request, next(iter(_replies(body)), body)
    is_foreign_stream = dialect and isinstance(body, str) and sse.is_stream(body)
    read = response(list(sse.events(body)) if is_foreign_stream else body)
    if dialect and dialect.response and body and not read:
        raise not_understood("A response", next(iter(as_dicts(body)), body))
    return request, read or body


def _replies(message: Object) -> list[Object]:
    dialect = dialect_of([message], sent=True)
    return as_dicts(
        dialect.request({"messages": [message]})["messages"] if dialect else native.with_usual_roles([message])
    )


def as_pair(fields: Object) -> Object:
    """Gives the usual shape to a request that has a foreign response among its members, or that response's members."""
    if "request" in fields or not ("response" in fields or "output" in fields or "candidates" in fields):
        return fields
    body = fields.get("response", fields)
    if as_dict(with_messages(fields)).get("messages") and response(body):
        return {"id": chat_log.name_in(fields), "request": fields, "response": body}
    return fields
