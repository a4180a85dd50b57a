"""Redacts a recording on its way in or out, as capture would today. Its id stays, and its rounds go on sharing."""

from dataclasses import replace

from calltape.tracer.config import record_settings
from calltape.tracer.jsontext import dumps, loads, plain
from calltape.tracer.model import Exchange, Failure, Json, Recording, Scope, ToolRun, requests_of
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.shared_history import pieces
from calltape.tracer.redaction import http_messages, signed_entry, streams, user_key
from calltape.tracer.redaction.redactor import Redactor

_AT_ONCE = 16


def project_redactor() -> Redactor:
    """Makes a redactor with the rules that the project has today. Raises InputError for a bad one."""
    return Redactor(record_settings.load().redact)


def masked(recording: Recording, redactor: Redactor) -> Recording:
    """Masks a whole recording. A value that stands under a secret's name anywhere in it is masked everywhere in it."""
    if says_the_same(once := masked_once(recording, redactor), recording):
        return once
    learner = Redactor(redactor.rules, learns=True)
    masked_once(recording, learner)
    return masked_once(recording, learner)


def says_the_same(masked: Recording, recording: Recording) -> bool:
    """Tells whether masking has changed nothing but the list of rules."""
    return masked == replace(
        recording, scope=replace(recording.scope, rule_fingerprints=masked.scope.rule_fingerprints)
    )


def is_user(scope: Scope, name: str) -> bool:
    """Tells whether a conversation belongs to the user of this name, also where the name was masked."""
    return scope.user == name or user_key.has_fingerprint(name, scope.user_fingerprint)


def masked_once(recording: Recording, redactor: Redactor) -> Recording:
    """Gives each text of the recording to the redactor."""
    clean = not _has_secret(pieces(recording), redactor)
    texts = [text for step in requests_of(recording) for text in (step.body, step.url)]
    clean_bodies = not redactor.suspects("\n".join(texts))
    done: dict[int, Json] = {}  # by the id of the original

    def step(exchange: Exchange) -> Exchange:
        if clean and clean_bodies and not (streams.comes_in_pieces(exchange) or exchange.error):
            return exchange
        return _exchange(exchange, exchange.request if clean else _request(exchange, redactor, done), redactor)

    return Recording(
        recording.id,
        masked_scope(recording.scope, redactor, recording.id),
        [step(exchange) for exchange in recording.exchanges],
        [_run(run, redactor) for run in recording.runs],
        [replace(action, message=redactor.text(action.message)) for action in recording.actions],
        recording.tail and step(recording.tail),
    )


def masked_scope(scope: Scope, redactor: Redactor, conversation_id: str = "") -> Scope:
    text, user = redactor.text, redactor.text(scope.user)
    return replace(
        scope,
        name=text(scope.name),
        user=user,
        user_fingerprint=scope.user_fingerprint or (user_key.fingerprint(scope.user) if user != scope.user else ""),
        rule_fingerprints=_fingerprints(scope, redactor),
        session=text(scope.session),
        tags=[text(tag) for tag in scope.tags],
        error=_failure(scope.error, redactor),
        caught={round_id: {key: text(each[key]) for key in each} for round_id, each in scope.caught.items()},
        entry=scope.entry and signed_entry.masked(scope.entry, conversation_id, redactor),
        http=[http_messages.masked_call(call, redactor) for call in scope.http],
        startup_http=http_messages.masked_startup(scope.startup_http, redactor),
        web_requests=[http_messages.masked_request(request, redactor) for request in scope.web_requests],
        functions=redactor.value(scope.functions),
        fork_ending=redactor.value(scope.fork_ending),
        mcp=[redactor.value(answer) for answer in scope.mcp],
        source_hashes=masked_places(scope.source_hashes, redactor),
        tool_hashes={text(name): masked_places(places, redactor) for name, places in scope.tool_hashes.items()},
    )


def masked_places(hashes: dict[str, str], redactor: Redactor) -> dict[str, str]:
    """Masks the paths alone. A hash is no secret, even under a name such as `secrets.py`."""
    return {redactor.text(place): known for place, known in hashes.items()}


def _fingerprints(scope: Scope, redactor: Redactor) -> list[str]:
    if not redactor.rules or scope == Scope():  # an empty scope tells the store to keep the one that it has
        return scope.rule_fingerprints
    return list(dict.fromkeys([*scope.rule_fingerprints, *redactor.fingerprints]))


def _has_secret(values: list[Json], redactor: Redactor) -> bool:
    """Tells whether any value holds a secret. Most do not, so they are first looked at several at a time."""
    groups = (values[start : start + _AT_ONCE] for start in range(0, len(values), _AT_ONCE))
    suspects = (value for group in groups if redactor.suspects(plain(group)) for value in group)
    return any(redactor.piece(data) != data for data in map(plain, suspects))


def _request(exchange: Exchange, redactor: Redactor, done: dict[int, Json]) -> dict[str, Json]:
    def piece(value: Json) -> Json:
        if id(value) not in done:
            clean = redactor.piece(data := dumps(value))
            done[id(value)] = value if clean == data else loads(clean)
        return done[id(value)]

    history = PROVIDERS[exchange.api].HISTORY
    return {
        key: [piece(item) for item in value] if key == history and isinstance(value, list) else piece(value)
        for key, value in exchange.request.items()
    }


def _exchange(exchange: Exchange, request: dict[str, Json], redactor: Redactor) -> Exchange:
    if not exchange.streamed:
        body = streams.masked_plain(exchange.body, exchange.api, redactor)
    else:
        body = streams.masked_stream(exchange.body, exchange.api, redactor)
    url = exchange.url and redactor.text(exchange.url)
    if request is exchange.request and (body, url, None) == (exchange.body, exchange.url, exchange.error):
        return exchange
    return replace(exchange, request=request, url=url, body=body, error=_failure(exchange.error, redactor))


def _run(run: ToolRun, redactor: Redactor) -> ToolRun:
    given, output = redactor.value(run.input), redactor.value(run.output)
    envelope, error = redactor.value(run.envelope), _failure(run.error, redactor)
    return replace(run, input=given, output=output, error=error, envelope=envelope, via=redactor.text(run.via))


def _failure(failure: Failure | None, redactor: Redactor) -> Failure | None:
    return failure and redactor.failure(failure)
