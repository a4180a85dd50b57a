"""Keeps a conversation's past, and asks a live model from one of its rounds on.

The user's code is not needed. Whatever ends a fork, the rounds that were asked are stored, masked by the rules that
masked the parent. Where one of those cannot be had, or the store refuses, the fork is only shown. The parent is never
changed.
"""

import functools
import secrets
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

from calltape.replay.fork.ending import Ending, Stop
from calltape.replay.fork.scripted_program import Script, turns_from
from calltape.replay.live import past_rounds, settings
from calltape.replay.live.client import Client, Endpoint
from calltape.replay.live.failed_calls import error_text, has_timed_out, obstacle, was_called_off
from calltape.replay.live.parent_rules import redactor_for
from calltape.replay.live.progress import Progress
from calltape.replay.live.request_edits import Changes, check_unset
from calltape.replay.live.tool_edits import offered
from calltape.replay.live.tool_results import Function, Results, signature_of
from calltape.tracer.errors import InputError, StoreError
from calltape.tracer.hints import hint
from calltape.tracer.model import Api, Conversation, Recording, Round, Scope, ToolCall
from calltape.tracer.providers.endings import is_paused, is_refusal
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction import masking, masks
from calltape.tracer.store import writer
from calltape.tracer.store.database import Store

MAX_CALLS = 10
_INTERRUPTED = Ending("interrupted", "Interrupted.")


@dataclass(frozen=True, slots=True)
class Outcome:
    id: str | None  # of the stored fork; None if it is not stored, or was interrupted before the first reply
    calls: int
    stop: Stop
    message: str
    unanswered: tuple[str, ...] = ()  # the tools whose calls had no result
    unstored: Recording | None = field(default=None, repr=False)  # a fork that may only be shown; `message` says why


class Fork:
    """A planned fork. Making one checks everything and sends nothing, so that the plan can be shown first.

    Without `round` it starts at the first finding that is not the program's fault, or else at round 1.
    """

    def __init__(
        self,
        conversation: Conversation,
        round: int | None = None,
        changes: Changes | None = None,
        *,
        results: Mapping[str, str] | None = None,
        allowed: Mapping[str, Function] | None = None,
        max_calls: int = MAX_CALLS,
        one_turn: bool = False,
    ) -> None:
        faults = (f.round for f in conversation.findings if f.side != "host" and not f.muted)
        self.round = min(faults, default=1) if round is None else round
        if not 1 <= self.round <= len(conversation.steps):
            rounds = f"rounds 1 to {len(conversation.steps)}" if conversation.steps else "no round"
            raise InputError(f"Conversation {conversation.id[:8]} has {rounds} to fork at, so not round {self.round}.")
        if max_calls < 1:
            raise InputError(f"The cap must be at least 1 call, not {max_calls}.")
        first = conversation.steps[self.round - 1]
        self.api: Api = first.exchange.api
        self.max_calls = max_calls
        self._parent, self._supplied, self._allowed = conversation, results or {}, allowed or {}
        changes = changes or Changes()
        self._changes = replace(changes, model=changes.model or first.model or conversation.model or None)
        self._turns = turns_from(conversation, first)[: 1 if one_turn else None]
        if changes.tools is None and past_rounds.lacks_definitions(conversation):
            why = "Its spans do not hold the tool definitions, so the model would not be offered the same tools. "
            raise InputError(f"Conversation {conversation.id[:8]} cannot be forked as it is. {why}" + hint("tools"))
        asked = (step for turn in self._turns for step in turn)
        check_unset(changes, self.api, (name for step in asked for name in settings.removable(self.api, step.request)))
        script = Script(conversation, self._turns, self._changes)
        self._request, self.model = script.request, self._changes.model or ""
        self._redactor, self._why_unstored = redactor_for(conversation.scope)
        self.notes = [*script.notes, *self._cautions(first)]

    def _cautions(self, first: Round) -> list[str]:
        notes = [f"The fork will not be stored: {self._why_unstored}."] if self._why_unstored else []
        if len(self._turns) > 1:
            notes.append(
                f"The user's later turns ({len(self._turns) - 1}) follow as recorded, whatever the model says."
            )
        if self._allowed:
            notes.append(f"These tools may really run: {', '.join(self._allowed)}.")
        known = {
            *offered(self.api, self._request),
            *(tool.name for round_ in self._parent.steps for tool in round_.tools),
        }
        if strange := sorted({*self._supplied, *self._allowed} - known):  # no error, since a model may make up a name
            notes.append(f"No tool named {strange[0]} is offered. There are: {', '.join(sorted(known)) or 'none'}.")
        if not known and self._parent.scope.source in ("otlp", "import"):
            notes.append("The recording holds no tool definitions, so no tool is offered.")
        if self._parent.scope.incomplete:
            notes.append(f"The recorded history may lack messages: {self._parent.scope.incomplete}")
        if any(f.round <= first.number and f.symptom == "id_mismatch" for f in self._parent.findings):
            notes.append("The history has an id_mismatch, and is sent as recorded. Only a replay can test its fix.")
        return notes

    def run(
        self,
        store: Store,
        endpoint: Endpoint,
        on_round: Callable[[Round], None] | None = None,
        progress: Progress | None = None,
    ) -> Outcome:
        """Raises InputError, and stores nothing, if the endpoint is of no use from the first call."""
        parent = self._parent.scope
        scope = Scope(parent.name, "fork", started_at=time.time_ns(), parent_id=self._parent.id, fork_round=self.round)
        scope.user, scope.session, scope.tags = parent.user, parent.session, list(parent.tags)
        scope.incomplete, scope.functions = parent.incomplete, parent.functions
        scope.user_fingerprint, scope.rule_fingerprints = parent.user_fingerprint, parent.rule_fingerprints
        recording = past_rounds.past_of(self._parent, self.round, secrets.token_hex(16), scope)
        past, client = len(recording.exchanges), Client(endpoint, progress)
        ending, why_unstored = _INTERRUPTED, ""
        try:
            ending = self._converse(recording, client, on_round or (lambda round_: None))
        except KeyboardInterrupt:
            pass
        finally:
            if calls := len(recording.exchanges) - past:
                scope.ended_at = time.time_ns()
                ending.keep_in(scope)
                recording = masking.masked(recording, self._redactor)
                why_unstored = self._store(store, recording)
        message = self._redactor.text(ending.message)
        if calls and has_timed_out(recording.exchanges[-1]):
            message += ". " + hint("reply_timeout")
        if why_unstored:
            message += f" The fork is not stored: {why_unstored}."
            return Outcome(None, calls, ending.stop, message, ending.unanswered, recording)
        return Outcome(recording.id if calls else None, calls, ending.stop, message, ending.unanswered)

    def _store(self, store: Store, recording: Recording) -> str:
        """Stores the fork, or says why not. Its replies are paid for, so a store that fails must not lose them."""
        if self._why_unstored:
            return self._why_unstored
        try:
            writer.add(store, [recording])
        except StoreError as error:
            return str(error).rstrip(".")
        return ""

    def _converse(self, recording: Recording, client: Client, on_round: Callable[[Round], None]) -> Ending:
        results = Results(self._parent, self.round, self._supplied, self._allowed)
        script = Script(self._parent, self._turns, self._changes)
        for count in range(1, self.max_calls + 1):
            exchange = client.ask(script.request, script.betas)
            if was_called_off(exchange):
                return Ending("interrupted", f"Stopped before the reply of round {len(recording.exchanges) + 1}.")
            if count == 1 and (reason := obstacle(exchange)):
                raise InputError(reason)
            recording.exchanges.append(exchange)
            round_ = replace(read(Recording("", exchanges=[exchange])).rounds[0], number=len(recording.exchanges))
            on_round(round_)
            if round_.reply.error:
                return Ending("error", f"Round {round_.number} failed: {error_text(round_)}")
            asked = {index: call for index, call in enumerate(round_.calls) if call.kind != "provider"}
            # All are checked first: no real tool runs for a round that cannot be completed.
            as_recorded = self._as_recorded(round_)
            unanswerable = (
                call.name for index, call in asked.items() if not results.can_answer(as_recorded.calls[index])
            )
            if missing := tuple(dict.fromkeys(unanswerable)):
                why = f"Round {round_.number} calls {', '.join(missing)}, and no recorded result fits."
                return Ending("unrecorded_call", why, missing)
            answered = not asked and not is_paused(round_.reply)
            if answered and script.in_last_turn:
                cut = ", until its token limit cut it short" if round_.reply.truncated else ""
                did = "refused" if is_refusal(round_.reply) else "answered"
                return Ending("answered", f"The model {did} in round {round_.number}{cut}.")
            if count == self.max_calls:
                break
            if answered:
                script.after_answer(round_)
            else:
                answers = [(call, results.answer(as_recorded, n, recording.runs)) for n, call in asked.items()]
                script.after_calls(round_, answers)
        return Ending("max_calls", f"The fork reached its limit of calls in round {len(recording.exchanges)}.")

    def _as_recorded(self, round_: Round) -> Round:
        """Masks each call that the parent has in its masked form, so that it gets the recorded result."""
        if not (said := round_.reply.message):
            return round_
        calls = tuple(self._recorded_form(call) for call in said.calls)
        return replace(round_, reply=replace(round_.reply, message=replace(said, calls=calls)))

    def _recorded_form(self, call: ToolCall) -> ToolCall:
        if (masked := self._redactor.text(call.arguments)) == call.arguments:
            return call
        spellings = (masked, masks.untagged(masked))  # release 0.1.0 had no tags
        forms = (replace(call, arguments=text) for text in spellings)
        return next((form for form in forms if signature_of(form) in self._answered), call)

    @functools.cached_property
    def _answered(self) -> set[Hashable]:
        pairs = (pair for round_ in self._parent.rounds for pair in zip(round_.calls, round_.results, strict=True))
        return {signature_of(call) for call, result in pairs if result}
