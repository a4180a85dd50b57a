"""Answers a program's model requests and tool runs from tapes, in its own process, and notes what the program did.

It judges nothing. A call with no recorded result gets a placeholder. Where the player cannot answer safely, it stops
the program. From then on it serves no reply and lets no function run, whatever the program catches.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn

from calltape.replay.child import background, caught_exceptions, masked_requests
from calltape.replay.child.mcp_servers import McpServers
from calltape.replay.child.placeholders import Placeholders
from calltape.replay.child.recorded_http import RecordedHttp
from calltape.replay.child.spellings import spellings_of
from calltape.replay.child.tape_redactor import TapeRedactor
from calltape.replay.json_diff import Ignore, first_difference
from calltape.replay.plan.preconditions import explanation
from calltape.replay.plan.tape_matcher import TapeMatcher, earlier_turns, is_answered, messages_of, misfit
from calltape.replay.process.event_log import Transcript
from calltape.replay.process.job import Ending, Event, Folder, Job, Precondition, Requirement
from calltape.replay.safety.early_runs import EarlyRuns
from calltape.tracer.capture.session import live_round, tool_registry
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.live_conversation import LiveConversation, place
from calltape.tracer.capture.session.model_call import ModelCall
from calltape.tracer.capture.session.tool_invocation import ToolInvocation
from calltape.tracer.capture.tools import discovery
from calltape.tracer.capture.tools.stand_in import stand_in_for
from calltape.tracer.failsafe import Halt
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_text
from calltape.tracer.model import OWN_ROLES, Exchange, Failure, HttpCall, Json, Round, ToolRun
from calltape.tracer.providers import declarations_of
from calltape.tracer.redaction.patterns import without_credentials
from calltape.tracer.user_code import user_frames

_ONLY_THIS = " Your loop's function can be replayed by itself. " + hint("entry")
_DONE = ("moved_on", "after_answer")
_NOT_SERVED = "calltape has no recording of this."
_PATIENCE = 50  # halts that a program may swallow before its process is ended


class OtherQuestion(BaseException):
    """Ends the import of a script that has begun a conversation of its own."""


class Player(Interceptor):
    def __init__(self, job: Job, folder: Folder, transcript: Transcript) -> None:
        ignore = Ignore(job.ignore, job.ignore_text)
        self.track, *self._companions = [TapeMatcher(tape, ignore, job.allow) for tape in job.tapes]
        self.tracks = [self.track, *self._companions]
        self.redactor = TapeRedactor([tape.recording for tape in job.tapes])
        self.main = "__main__"
        self.importing = self.called = False  # the program's module, and its function
        self.expected: list[TapeMatcher] = []  # the tapes of the web request that is being sent
        self.before_reply: Callable[[int], None] = lambda number: None
        self.reaches: Callable[[str], bool] = lambda url: False
        self._folder, self._note, self._allowed = folder, transcript.note, frozenset(job.allow)
        self._lock = threading.RLock()
        self._tracks: dict[LiveConversation, TapeMatcher] = {}
        self._served: dict[str, Exchange] = {}  # by the id of the request, as an SDK's retry gets the same answer
        self._caller: object = None  # the thread or task that made the conversation's latest request
        self._frames: list[FrameType] = []  # those that made it, where nothing else would see the loop crash
        self._halts = 0
        self._servers = McpServers([tape.recording for tape in job.tapes], ignore)
        examples = self._servers.examples({tool.name for step in self.track.conversation.steps for tool in step.tools})
        self._placeholders = Placeholders([tape.recording for tape in job.tapes], examples | job.examples)
        self._http = RecordedHttp([tape.recording for tape in job.tapes], ignore, self.redactor)
        self._lines: set[tuple[str, int]] = set()  # of the program, that have led to a request
        self._tool_may_run = False
        self._detours: list[str] = []  # why each of the other conversations' steps was failed
        by_id = {track.conversation.id: track for track in self._companions}
        turns = earlier_turns(self.track.conversation, [track.conversation for track in self._companions])
        self.earlier = [by_id[turn.id] for turn in turns]
        discovery.indirect.expect(run for tape in reversed(job.tapes) for run in tape.recording.runs)
        functions = self.track.conversation.scope.functions
        self._early = EarlyRuns({name: functions[name] for name in functions.keys() - self._allowed}, self.refuse)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._in_fork)

    @property
    def started(self) -> bool:
        return self.track in self._tracks.values()

    @property
    def stopped(self) -> bool:
        return self._halts > 0

    @property
    def has_crashed(self) -> bool:
        """Tells whether an exception has been recorded as the end of the conversation."""
        return any(live.scope.error for live, track in self._tracks.items() if track is self.track)

    @property
    def runs_real_tool(self) -> bool:
        """Tells whether an allowed tool may be running: from a reply that calls one until the next request."""
        return not self.stopped and (self._tool_may_run or place.get().tool in self._allowed)

    def watch(self) -> None:
        self._early.install()

    def intercept(self) -> None:
        """Intercepts the tools before the first request, since a program may run one or fork a worker before it."""
        self._early.end()
        offered = {
            tool.name for round_ in self.track.conversation.steps for tool in round_.tools if tool.kind != "provider"
        }
        discovery.intercept(offered - self._allowed)

    def _in_fork(self) -> None:
        self._lock = threading.RLock()
        self.intercept()

    def answer(self, call: ModelCall) -> Exchange:
        if (id_ := call.exchange.id) not in self._served:
            asked = Exchange(id_, call.exchange.api, masked_requests.read(call.conversation, call.request))
            self._served[id_] = self._reply_to(call.conversation, asked)
        return background.first_answer(self._served[id_])

    def _reply_to(self, conversation: LiveConversation, asked: Exchange) -> Exchange:
        with self._lock:
            if self.stopped:
                self.stop("blocked", "")
            if declarations_of(asked):
                self._early.end()
            track = self._tracks.get(conversation) or self._choose_track(conversation, asked)
            self._expire(conversation, track.last)
            round_ = track.round_for(asked)
            obstacle = self._obstacle(track, round_, conversation, asked)
            if track is self.track:
                self._caller, number = _caller(), round_.number if round_ else 0
                note = Event("request", asked.id, conversation.id, number, served=not obstacle, place=_place())
                self._note(replace(note, from_new_line=self._is_new_line() and not round_), asked)
            if obstacle and self._goes_around(track, obstacle[1]):
                return Exchange(asked.id, status=400, body=f'{{"error": {{"message": "{_NOT_SERVED}"}}}}')
            if not round_ and (answer := self._second_try(track, asked)):
                return answer
            if obstacle or not round_:
                ending, reason = obstacle or ("past_end", "")
                if round_ and not is_answered(round_):
                    self._expire(conversation, round_)
                self._stop_on(track, ending, reason)
            track.play(round_, asked)
            if track is self.track and not (self.called or conversation.scope.explicit):
                self._frames = [] if round_.reply.error else list(user_frames())
            self._tool_may_run = not self._allowed.isdisjoint(track.preconditions[round_.number - 1].needs)
        if round_.exchange.error or not round_.exchange.finished:
            self._expire(conversation, round_)
        if track is self.track:
            self.before_reply(round_.number)
        return replace(round_.exchange, body=self.redactor.text_with_numbers(round_.exchange.body))

    def _second_try(self, track: TapeMatcher, asked: Exchange) -> Exchange | None:
        """Answers the one request that follows an empty reply, to show that the program then stops asking."""
        last = track.last
        if not (last and track is self.track and bool(asked.request.get("stream")) == last.exchange.streamed):
            return None
        precondition = track.preconditions[last.number - 1]
        body, precondition.answer = precondition.answer, ""
        return replace(last.exchange, body=body) if body else None

    def _is_new_line(self) -> bool:
        """Notes the lines that led to this request, and tells whether one of them has led to no earlier one."""
        known = len(self._lines)
        self._lines.update((frame.f_code.co_filename, frame.f_lineno) for frame in user_frames())
        return 0 < known < len(self._lines)

    def _choose_track(self, conversation: LiveConversation, asked: Exchange) -> TapeMatcher:
        """Chooses the tape for a request that continues no conversation, as far as the recorder can tell."""
        if not (track := self._track_of(asked)):
            if self.importing and not self.started:
                raise OtherQuestion
            said = next((m.text for m in reversed(messages_of(asked)) if m.role == "user" and m.text), "")
            advice = "" if self.called else _ONLY_THIS
            self.refuse(f"Your code asks the model something that is not on the tape: {said[:80]!r}." + advice)
        if track is not self.track:
            self._note(Event("companion", track.conversation.id))  # a test needs even the one that ends the replay
            if self.started and self._caller == _caller() and _comes_after(track, self.track):
                self.stop("moved_on", "")
            self._companions.remove(track)
        self._tracks[conversation] = track
        return track

    def _track_of(self, asked: Exchange) -> TapeMatcher | None:
        main, others = self.track, self._companions
        if self.expected:
            return self._track_in_request(asked)
        if main.starts_with(asked):
            return main
        if turn := next((track for track in self.earlier if track in others and track.has_turns_of(asked)), None):
            return turn
        exact = next((track for track in others if track.starts_with(asked)), None)
        if exact and (self.started or _belongs_with(exact, main)):
            return exact
        # An earlier or later run may have had today's prompt, and is no reason to pass this conversation by.
        about, steps = main.is_about(asked), main.conversation.steps
        if about and not self.started and bool(declarations_of(asked)) == bool(declarations_of(steps[0].exchange)):
            return main
        if exact or about:
            return exact or main
        alike = next((track for track in others if track.is_about(asked)), None)
        return alike or (main if self.called and not self.started else None)

    def _track_in_request(self, asked: Exchange) -> TapeMatcher | None:
        """Chooses among the conversations that the web request once had. Two turns' histories may start alike."""

        def distance(track: TapeMatcher) -> tuple[bool, ...]:
            has_same_tools = declarations_of(track.conversation.steps[0].exchange) == declarations_of(asked)
            return not track.starts_with(asked), not has_same_tools, not track.is_about(asked)

        left = [track for track in self.expected if track in self._companions or track is self.track]
        return min(
            [t for t in left if t.conversation.steps and not (t.last and all(distance(t)))], key=distance, default=None
        )

    def _obstacle(
        self, track: TapeMatcher, round_: Round | None, live: LiveConversation, asked: Exchange
    ) -> tuple[Ending, str] | None:
        if round_ is None or not is_answered(round_):
            return "past_end", "Your code makes more requests than the tape holds."
        recorded, precondition, number = round_.exchange, track.preconditions[round_.number - 1], round_.number
        if recorded.cut:
            return "blocked", f"Round {number} passed the size limit, and was not kept whole."
        if recorded.api != asked.api:
            return "blocked", f"Round {number} now goes to the {asked.api} API, and was recorded from {recorded.api}."
        if precondition.refusal and first_difference(recorded.request, asked.request, track.ignore):
            return "changed_request", f"The request that was refused in round {number} has changed."
        if recorded.status == 200 and bool(recorded.request.get("stream")) != bool(asked.request.get("stream")):
            return "blocked", f"Round {number} is streamed in only one of the recording and the replay."
        return self._danger(track, round_, precondition, live)

    def _danger(
        self, track: TapeMatcher, round_: Round, precondition: Precondition, live: LiveConversation
    ) -> tuple[Ending, str] | None:
        for name, need in precondition.needs.items():
            if name in self._allowed:
                continue
            if not self._stands_in(name, need, round_, live):
                return "blocked", explanation(name, need, round_.number)
            if name in track.due and name not in track.seen_to_run and not tool_registry.is_known(name):
                return "blocked", (
                    f"Your code answered an earlier call to {name} without the function that was recorded, so it may "
                    f'run another. Mark that one with @tracer.tool(name="{name}").'
                )
        return None

    def _stands_in(self, name: str, need: Requirement, round_: Round, live: LiveConversation) -> bool:
        def found(name: str) -> bool:
            return (
                name in live.scope.functions
                or name in discovery.intercept([name])
                or discovery.indirect.will_reach(name)
            )

        if need == "made_up" and name not in live.searched:  # a program may still run the nearest, or pass any name on
            offered = {tool.name for tool in round_.tools if tool.kind != "provider"} - self._allowed
            return found(name) or all(map(found, offered))
        return need != "inferred" and (need != "named" or tool_registry.is_known(name)) and found(name)

    def stand_in(self, run: ToolInvocation) -> Callable[..., Any] | None:
        run.recorded = self._outcome_of(run)
        return stand_in_for(run.recorded, run.kind, self.main, run.as_returned) if run.recorded else None

    def _outcome_of(self, invocation: ToolInvocation) -> ToolRun | None:
        """Gives the run whose output or exception the program gets. None lets the real function run."""
        conversation, asked = invocation.conversation, invocation.part
        with self._lock:
            track = self._tracks.get(conversation, self.track) if conversation else self.track
            real = asked.name in self._allowed or (place.get().tool in self._allowed and not asked.round_id)
            if asked.role in OWN_ROLES:
                self._let_run(asked, track)
                return None
            if self.stopped and (real or self._halts > _PATIENCE // 2):
                self.stop("blocked", "")
            if real and asked.name not in self._allowed:
                self._stop_on(track, "blocked", f"An allowed tool runs {asked.name}. " + hint("allow", asked.name))
            run = track.run_for(asked, any_input=real)
            while run and run.role == "pause" and invocation.skips_pauses and not real:
                if not (run := track.run_for(asked)):
                    self._stop_on(track, "blocked", f"{asked.name} waits for an event. " + hint("allow", asked.name))
            if run and not real:
                run = self._as_it_binds_today(run, track, conversation, asked)
            is_made_up = not (run or real) and track is self.track and not self.stopped and self._is_asked_for(asked)
            if is_made_up and conversation:
                signature = conversation.scope.functions.get(asked.name)
                run = self._placeholders.outcome_of(asked, invocation.function, signature)
            elif run:
                self._placeholders.served(asked, run)
            if track is self.track and (real or (run and run.finished)):
                # A retry is given the recorded failure again, and a call that does not bind an error with no id.
                is_placeholder = run is not None and (not run.id or (is_made_up and not run.error))
                note = Event(
                    "run",
                    asked.id,
                    recorded=run.id if run else "",
                    placeholder=is_placeholder,
                    place=_place(asked.name),
                )
                self._note(replace(note, spellings=spellings_of(run, self.main)) if run and not real else note)
            if real:
                return None
            if run and self._held_the_conversation(run, track):
                reason = f"This conversation took place inside {asked.name}, which does not run in a replay. "
                self.stop("blocked", reason + hint("allow", asked.name))
            if run and not run.finished and conversation:
                self._expire(conversation, track.played.get(asked.round_id))
            if not (run and run.finished):
                reason = f"Your code runs {asked.name}, and no result on the tape fits. " + hint("allow", asked.name)
                if self._goes_around(track, reason):
                    return ToolRun(asked.id, asked.name, error=Failure("RuntimeError", _NOT_SERVED, "builtins"))
                self._stop_on(track, "blocked", reason)
            return replace(run, output=self.redactor.with_numbers(run.output))

    def _let_run(self, asked: ToolRun, track: TapeMatcher) -> None:
        """Lets one of a framework's own tools run. The adapter says that it is one, and never the tape."""
        if self.stopped:
            self.stop("blocked", "")
        run = track.run_for(asked, any_input=True)
        if track is self.track:
            self._note(Event("run", asked.id, recorded=run.id if run else ""))

    def _held_the_conversation(self, run: ToolRun, track: TapeMatcher) -> bool:
        """Whether the replayed conversation is a sub-agent's, which only this run can have started."""
        scope = self.track.conversation.scope
        if self.started or scope.parent_id != track.conversation.id:
            return False
        around = (r for r in track.conversation.recording.runs if _spans(r, scope.started_at or 0))
        return {each.name for each in around} == {run.name} and _spans(run, scope.started_at or 0)

    def _is_asked_for(self, asked: ToolRun) -> bool:
        """Whether a run answers a call: its own, or one whose name the model got wrong."""
        last = self.track.last
        is_misnamed = last is not None and not {call.name for call in last.calls} <= {tool.name for tool in last.tools}
        return asked.round_id in self.track.played or is_misnamed

    def _as_it_binds_today(
        self, run: ToolRun, track: TapeMatcher, live: LiveConversation | None, asked: ToolRun
    ) -> ToolRun | None:
        """Checks the arguments against today's signature, since the function itself is never called."""
        then = track.conversation.scope.functions.get(run.name)
        now = live.scope.functions.get(run.name) if live else None
        if then == now or not (then and now):
            return run
        before, today = misfit(then, run.input), misfit(now, asked.input)
        if today and not before:
            return ToolRun("", run.name, error=Failure("TypeError", f"{run.name}() {today}", "builtins"))
        return None if before and not today and run.error else run

    def _expire(self, conversation: LiveConversation, round_: Round | None) -> None:
        """No time passes on a tape, so a guard is told where its deadline passed."""
        if round_ and any(action.kind == "timeout" for action in round_.actions):
            from calltape.tracer.guard.enforcer import expire

            expire(conversation)

    def _goes_around(self, track: TapeMatcher, reason: str) -> bool:
        """Tells whether to fail a step of another conversation and go on, since a fix may change that one too."""
        if track is self.track or track.conversation.scope.parent_id or self.stopped:
            return False
        self._detours.append(self._on_the_way(track, reason))
        return len(self._detours) < _PATIENCE * len(self._tracks)

    def _on_the_way(self, track: TapeMatcher, reason: str) -> str:
        advice = "" if self.called else _ONLY_THIS
        return f"In conversation {track.conversation.id[:8]}, which the same run also has: " + reason + advice

    def ended(self, *, crashed: bool) -> None:
        """Blocks the replay if the program did not get over a failure that the replay itself caused."""
        if self._detours and not self.stopped and (crashed or not self.track.is_over):
            self.halting(self._detours[-1])

    def unwound(self) -> str:
        place = caught_exceptions.where_unwound(self._frames, may_raise=not self.track.is_over)  # to end a loop
        return place and f"An exception leaves the loop at {place}, and its caller catches it." + _ONLY_THIS

    def stand_in_for_server(self, server: str) -> tuple[str, str]:
        with self._lock:
            recorded = self._servers.recorded_name(server)
        if (tool := place.get().tool) in self._allowed:
            return recorded or server, tool
        if not recorded:
            self.refuse(f"Your code connects to the MCP server {server}, which is not on the tape. Record it again.")
        return recorded, self._servers.allowed_on(recorded, self._allowed)

    def answer_for_server(self, asked: dict[str, Json]) -> dict[str, Json]:
        with self._lock:
            played = {round_.exchange.id for round_ in self.track.played.values()}
            if not (answer := self._servers.answer(asked, played)):
                what = f"{asked['method']} {as_text(asked.get('params', ''))[:200]}".strip()
                self.refuse(f"Your code asks {asked['server']} for {what}, which is not on the tape. Record it again.")
            return answer

    def answer_other(self, asked: HttpCall) -> HttpCall | None:
        with self._lock:
            live = place.get().conversation or live_round.own_conversation()
            current = [track for each, track in self._tracks.items() if each is live and not track.is_over]
            coming = [track for track in self.earlier if track in self._companions]
            tracks = [*current, *self.expected, *coming, self.track, *self._companions, *self._tracks.values()]
            if self.stopped or not (found := self._http.find(asked, [track.conversation.id for track in tracks])):
                return None if self.stopped else background.later_answer(asked, reversed(self._served.values()))
            if found[0] != self.track.conversation.id:
                self._note(Event("companion", found[0]))
            return found[1]

    def other_request(self, method: str, url: str) -> None:
        url = without_credentials(url)
        if not (self.runs_real_tool or self.reaches(url)):
            self.refuse(f"Your code sends {method} {url[:200]}. " + self._http.why_not(method, url))

    def refuse(self, reason: str) -> NoReturn:
        """Stops a program that reaches for something that a replay does not give."""
        last = self.track.last
        answered = last and self.track.is_over and not self.track.preconditions[last.number - 1].needs
        self.stop("after_answer" if answered else "blocked", reason)

    def _stop_on(self, track: TapeMatcher, ending: Ending, reason: str) -> NoReturn:
        if track is not self.track:
            self.refuse(self._on_the_way(track, reason))
        self.stop(ending, reason)

    def stop(self, ending: Ending, reason: str) -> NoReturn:
        self.halting(reason, ending)
        raise Halt(reason or "The replay is over.")

    def fail(self, reason: str) -> NoReturn:
        """Stops a program for a failure that counts even after its conversation has ended."""
        self.halting(reason, is_final=True)
        raise Halt(reason)

    def halting(self, reason: str, ending: Ending = "blocked", *, is_final: bool = False) -> None:
        with self._lock:
            self._halts += 1
            if self._halts == 1:
                ours = [live for live, track in self._tracks.items() if track is self.track]
                if any(live.scope.explicit and live.ended for live in ours[:1]) and not is_final:
                    ending = "moved_on"
                broke_off = self.unwound() if ending in _DONE else ""
                self._note(Event("stop", ending=ending, reason=reason, broke_off=broke_off))
                self._folder.over.touch()
            elif self._halts > _PATIENCE:
                with suppress(Exception):
                    sys.stdout.flush()
                os._exit(0)


def _place(tool: str = "") -> tuple[str, int] | None:
    frames = (frame for frame in user_frames() if frame.f_code.co_name != tool)
    return next(((frame.f_code.co_filename, frame.f_lineno) for frame in frames), None)


def _caller() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.get_ident()


def _spans(run: ToolRun, moment: int) -> bool:
    return (run.started_at or 0) <= moment <= (run.ended_at or moment)


def _belongs_with(track: TapeMatcher, main: TapeMatcher) -> bool:
    """Whether one is a sub-agent's conversation inside the other, or the first hands off to the main one.

    They may well have the same question, since a handoff that filters the history starts a conversation anew.
    """
    other, own = track.conversation, main.conversation
    hands_off = any(run.role == "handoff" for round_ in other.rounds[-1:] for run in round_.tool_runs)
    is_another_agent = hands_off and other.steps[0].tools != own.steps[0].tools
    return is_another_agent or other.scope.parent_id == own.id or own.scope.parent_id == other.id


def _comes_after(track: TapeMatcher, other: TapeMatcher) -> bool:
    start, steps = track.conversation.scope.started_at, other.conversation.steps
    if track.conversation.scope.parent_id or not start or not steps:
        return False
    return start > max(step.exchange.started_at or start for step in steps)
