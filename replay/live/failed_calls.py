"""Tells a live model's reply from a call that failed, and names a content filter."""

from calltape.tracer.hints import hint
from calltape.tracer.model import Exchange, Failure, Reply, Round
from calltape.tracer.providers import read_reply, sse
from calltape.tracer.providers.endings import UNFINISHED, is_filter, is_out_of_quota, is_refusal
from calltape.tracer.symptoms.analysis.facts import error_of
from calltape.tracer.symptoms.analysis.message_format import one_line

TIMED_OUT, NOT_SENT, ABANDONED = "TimeoutError", "not_sent", "abandoned"  # the client's own types of failure
_FILTERED = "the provider's content filter blocked the call"
_ENDPOINT_STATUSES = (401, 402, 405)  # the same for every request
_MODEL_STATUSES = (403, 404, 410, 429)  # another model may still answer
_ENDPOINT_ERRORS = ("redirect", "rate_limit")
_LONGEST_ERROR = 500  # characters


def unreported_failure(exchange: Exchange) -> Failure | None:
    """Finds a failure that came with neither an error status nor an `error` member."""
    reply = read_reply(exchange)
    reason = reply.finish_reason
    if reply.error:
        return None
    if is_filter(reason):
        return Failure(reason, f"its finish reason is {reason}")
    if error := error_of(Round(1, exchange, (), (), "", reply)):
        return error
    if reason in UNFINISHED:
        return Failure("no_reply", f"the response's status is {reason}")
    if exchange.streamed and not reason and not sse.has_end_mark(exchange.body):
        return Failure("no_reply", "the stream broke off before its end")
    if not _holds_a_reply(reply):
        return Failure("no_reply", f"the body holds no reply: {one_line(exchange.body) or 'it is empty'}")
    return None


def _holds_a_reply(reply: Reply) -> bool:
    """An empty message counts only where the server says that the model ended it."""
    if reply.truncated or is_refusal(reply):
        return True
    return reply.message is not None and bool(reply.finish_reason or reply.message.text or reply.message.calls)


def error_text(round_: Round) -> str:
    """Says in one line why the round got no reply. Empty for a round that got one."""
    error, status = error_of(round_), round_.exchange.status or 0
    if not error:
        return _FILTERED if is_filter(round_.reply.finish_reason) else ""
    if not is_filter(error.type):
        return f"{status if status >= 400 else error.type}: {one_line(error.message, _LONGEST_ERROR)}"
    return f"{status}: {_FILTERED}: {one_line(error.message, _LONGEST_ERROR)}" if status >= 400 else _FILTERED


def has_timed_out(exchange: Exchange) -> bool:
    return exchange.error is not None and exchange.error.type == TIMED_OUT


def was_called_off(exchange: Exchange) -> bool:
    """Whether the run ended before this call did, which says nothing about the model."""
    return exchange.error is not None and exchange.error.type in (NOT_SENT, ABANDONED)


def endpoint_obstacle(exchange: Exchange) -> str:
    """Says why no other request to this endpoint would fare better, or nothing."""
    error = read_reply(exchange).error
    if error is None:
        return ""
    if error.type == "unreachable":
        return f"{exchange.url} cannot be reached: {one_line(error.message, _LONGEST_ERROR)}"
    shut = exchange.status in _ENDPOINT_STATUSES or error.type in _ENDPOINT_ERRORS or is_out_of_quota(exchange)
    return _answered(exchange, error) if shut else ""


def obstacle(exchange: Exchange) -> str:
    """Says why no other request to this model at this endpoint is likely to fare better, or nothing."""
    error = read_reply(exchange).error
    if error and exchange.status in _MODEL_STATUSES:
        return _answered(exchange, error)
    return endpoint_obstacle(exchange)


def _answered(exchange: Exchange, error: Failure) -> str:
    answer = f"{exchange.url} answered {exchange.status}: {one_line(error.message, _LONGEST_ERROR)}"
    return f"{answer} " + hint("key") if error.type == "key_withheld" else answer
