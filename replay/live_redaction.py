"""Masks what a live model was sent and what it said, by the rules that capture records with."""

from dataclasses import replace

from calltape.tracer.capture import bodies, settings
from calltape.tracer.capture.redaction import Redactor
from calltape.tracer.formats.apis import read_reply
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Exchange, ToolRun
from calltape.tracer.store.splitting import split


def project_redactor() -> Redactor:
    """Raises InputError for a wrong setting, so make it before any call is paid for."""
    return Redactor(settings.load().redact)


def masked_exchange(exchange: Exchange, redactor: Redactor) -> Exchange:
    return replace(
        exchange,
        request=bodies.masked_request(split(dumps(exchange.request)), redactor),
        url=redactor.text(exchange.url),
        body=bodies.masked_stream(exchange.body, read_reply(exchange).body, redactor)
        if exchange.streamed
        else bodies.masked_body(exchange.body, redactor),
        error=exchange.error and redactor.failure(exchange.error),
    )


def masked_run(run: ToolRun, redactor: Redactor) -> ToolRun:
    error = run.error and redactor.failure(run.error)
    return replace(run, input=redactor.value(run.input), output=redactor.value(run.output), error=error)
