"""The JSON form of summaries, conversations and findings. Programs read it: add keys, and never change one."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from calltape.tracer.model import Conversation, Failure, Finding, Json, Round, ToolRun
from calltape.tracer.store.queries import Summary

if TYPE_CHECKING:
    from calltape.tracer.search.hits import Hit

Document = dict[str, Json]


def timestamp(nanoseconds: int | None) -> str | None:
    if nanoseconds is None:
        return None
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=nanoseconds // 1000)
    return moment.isoformat(timespec="milliseconds")


def _seconds(start: int | None, end: int | None) -> float | None:
    return None if start is None or end is None else round((end - start) / 1e9, 6)


def finding(finding: Finding) -> Document:
    return {"key": finding.key, **asdict(finding)}


def summary(found: Summary, hits: "list[Hit] | None" = None) -> Document:
    """It has `hits` only in a search."""
    return {
        "id": found.id,
        "name": found.name,
        "question": found.question,
        "source": found.source,
        "status": found.status,
        "model": found.model,
        "user": found.user,
        "session": found.session,
        "tags": found.tags,
        "parent_id": found.parent_id or None,
        "started_at": timestamp(found.started_at),
        "seconds": _seconds(0, found.duration),
        "round_count": found.round_count,
        "call_count": found.call_count,
        "input_tokens": found.input_tokens,
        "output_tokens": found.output_tokens,
        "cached_tokens": found.cached_tokens,
        "cost": found.cost,
        "findings": [finding(each) for each in found.findings],
        "muted_findings": [finding(each) for each in found.muted_findings],
        **({} if hits is None else {"hits": [_hit(hit) for hit in hits]}),
    }


def _hit(hit: "Hit") -> Document:
    return {"round": hit.round or None, "kind": hit.kind, "text": "".join(hit.parts), "matches": hit.parts[1::2]}


def conversation(head: Summary, whole: Conversation) -> Document:
    """Its `rounds` are an iterator, to be printed one by one: each repeats the history before it."""
    return {
        **summary(head),
        "question": whole.question,
        "findings": [finding(each) for each in whole.findings if not each.muted],
        "muted_findings": [finding(each) for each in whole.findings if each.muted],
        "error": _failure(whole.scope.error),
        "incomplete": whole.scope.incomplete or None,
        "fork_round": whole.scope.fork_round,
        "rounds": map(_round, whole.rounds),
        "unanswered_request": whole.tail.request if whole.tail else None,
    }


def _round(round_: Round) -> Document:
    exchange, reply = round_.exchange, round_.reply
    calls = [_call(round_, index) for index in range(len(round_.calls))]
    return {
        "number": round_.number,
        "follows": round_.follows,
        "api": exchange.api,
        "url": exchange.url,
        "model": round_.model,
        "status": exchange.status,
        "finished": exchange.finished,
        "streamed": exchange.streamed,
        "cut": exchange.cut,
        "attempts": exchange.attempts,
        "started_at": timestamp(exchange.started_at),
        "seconds": _seconds(exchange.started_at, exchange.ended_at),
        "first_chunk_seconds": _seconds(exchange.started_at, exchange.first_chunk_at),
        "request": round_.request,
        "response": reply.body or None,
        "text": reply.message.text if reply.message else None,
        "finish_reason": reply.finish_reason or None,
        "usage": asdict(reply.usage) if reply.usage else None,
        "error": _failure(reply.error),
        "tool_calls": [call for call in calls if call["kind"] != "provider"],
        "provider_calls": [call for call in calls if call["kind"] == "provider"],
        "tool_runs": [_run(run) for run in round_.tool_runs],
        "actions": [
            {"kind": a.kind, "message": a.message, "tool": a.tool, "call_id": a.call_id} for a in round_.actions
        ],
    }


def _call(round_: Round, index: int) -> Document:
    call, result = round_.calls[index], round_.results[index]
    head = {"index": index, "id": call.id, "name": call.name, "arguments": call.arguments}
    return {**head, "kind": call.kind, "result": result and result.text}


def _run(run: ToolRun) -> Document:
    return {
        "name": run.name,
        "call_id": run.call_id,
        "call_index": run.call_index,
        "capture": run.capture,
        "role": run.role,
        "input": run.input,
        "output": run.output,
        "error": _failure(run.error),
        "lossy": run.lossy,
        "finished": run.finished,
        "started_at": timestamp(run.started_at),
        "seconds": _seconds(run.started_at, run.ended_at),
    }


def _failure(error: Failure | None) -> Document | None:
    return {"type": error.type, "message": error.message, "traceback": error.traceback} if error else None
