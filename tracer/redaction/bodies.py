"""Makes request and response bodies fit to keep: within the size limit, and with no secret in a response."""

from calltape.tracer.config.record_settings import SIZE_LIMIT
from calltape.tracer.jsontext import dumps, loads, loads_or
from calltape.tracer.model import Json
from calltape.tracer.providers.raw_request import Raw, Request
from calltape.tracer.redaction.redactor import Redactor

_LONGEST_CUT_STRING = 2**16


def within_limit(request: Request, redactor: Redactor) -> Request:
    """Shortens the long strings, which are mostly files and pictures, and then drops the oldest messages."""
    members = {key: b"[]" if key == request.history_key else _cut(v, redactor) for key, v in request.members.items()}
    members = {key: raw if len(raw) < SIZE_LIMIT // 4 else b"null" for key, raw in members.items()}
    size, history = sum(map(len, members.values())), list[Raw]()
    for raw in reversed(request.history):
        if size + len(shorter := _cut(raw, redactor)) > SIZE_LIMIT:
            break
        size += len(shorter)
        history.append(shorter)
    return Request(members, request.history_key, history[::-1], size)


def _cut(raw: Raw, redactor: Redactor) -> Raw:
    def shorten(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shorten(item) for item in value]
        if isinstance(value, str) and len(value) > _LONGEST_CUT_STRING:
            # Masked before it is cut, since half a key has no shape.
            return redactor.text(value[: 2 * _LONGEST_CUT_STRING])[:_LONGEST_CUT_STRING] + "[cut]"
        return value

    return raw if len(raw) <= _LONGEST_CUT_STRING else dumps(shorten(loads(bytes(raw))))


def masked_request(request: Request, redactor: Redactor) -> dict[str, Json]:
    """Masks and parses a request, as it would be read back from the store."""
    history = {request.history_key: b"[%b]" % b",".join(request.history)} if request.history_key else {}
    return {key: loads(redactor.piece(bytes(raw))) for key, raw in {**request.members, **history}.items()}


def masked_body(body: str, redactor: Redactor) -> str:
    if not redactor.suspects(body):
        return body
    if not body.lstrip().startswith(("{", "[")):
        return redactor.text(body)
    masked = redactor.document(body)
    if masked != body and '"logprobs' in masked and drop_logprobs(value := loads_or(masked, None)):
        return dumps(value).decode()
    return masked


def drop_logprobs(value: Json) -> bool:
    """Drops log probabilities, which spell the text out again, and tells whether there were any."""
    if isinstance(value, list):
        return bool(sum(map(drop_logprobs, value)))
    if not isinstance(value, dict):
        return False
    held = [name for name in value if name.startswith("logprobs") and value[name]]  # such as logprobsResult
    value.update({name: [] if isinstance(value[name], list) else None for name in held})
    return drop_logprobs(list(value.values())) or bool(held)
