"""Chooses the rounds that an experiment asks again, and builds their old and new requests. It sends nothing.

Each conversation gives one round, and rounds that say the same count once: a question that was recorded fifty times is
one piece of evidence. The sample is random and seeded, so that two experiments on one store ask the same.
"""

import random
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from calltape.replay.json_diff import USUAL
from calltape.replay.live import bound_thinking, settings
from calltape.replay.live.past_rounds import lacks_definitions, respelled, standalone
from calltape.replay.live.reply_grade import can_ask
from calltape.replay.live.request_edits import Changes, check_names, check_unset, review
from calltape.replay.live.tool_edits import offered, summary
from calltape.replay.live.tool_results import signature_of
from calltape.tracer.errors import InputError
from calltape.tracer.hints import hint
from calltape.tracer.model import INSTRUCTIONS, Api, Conversation, Finding, Json, Round
from calltape.tracer.providers import PROVIDERS, history_of
from calltape.tracer.providers.base import without
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import mute_list, queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter
from calltape.tracer.symptoms.engine import Rules

REPEATS, MAX_CALLS = 3, 240
_FEWEST_HEALTHY = 10
_MOST_READ = 5000  # conversations of each kind
_STRANGER = "none of the new tools was offered, so the conversation is another agent's."


@dataclass(frozen=True)
class Case:
    conversation: Conversation
    round: Round
    fault: Finding | None  # None for a healthy one
    recorded: dict[str, Json]  # the round as a request that stands alone
    old: dict[str, Json]
    new: dict[str, Json]
    notes: tuple[str, ...] = ()  # on what both requests leave out

    def model(self, new: bool) -> str:
        return str((self.new if new else self.old).get("model", ""))

    @property
    def edited(self) -> set[str]:
        """The tools that are changed or added, where nothing else is."""
        edits = summary(api := self.round.exchange.api, self.old, self.new)
        is_alike = _beside_tools(api, self.old) == _beside_tools(api, self.new)
        return {*edits["changed"], *edits["added"]} if is_alike else set()


@dataclass(frozen=True)
class Plan:
    symptom: str
    api: Api
    cases: list[Case]
    repeats: int
    notes: list[str]
    rules: Rules
    mutes: mute_list.Mutes

    @property
    def failing(self) -> list[Case]:
        return [case for case in self.cases if case.fault]

    @property
    def healthy(self) -> list[Case]:
        return [case for case in self.cases if not case.fault]

    @property
    def calls(self) -> int:
        return 2 * self.repeats * len(self.cases)

    @property
    def models(self) -> list[str]:
        return sorted({case.model(new) for case in self.cases for new in (False, True)})


def plan(
    store: Store,
    symptom: str,
    changes: Changes,
    *,
    common: Changes | None = None,
    where: Filter | None = None,
    repeats: int = REPEATS,
    healthy: int | None = None,
    max_calls: int = MAX_CALLS,
    api: Api | None = None,
) -> Plan:
    """Plans an experiment on a diagnosed store. `common` holds the changes for both sides, such as the model to ask.

    Without `healthy`, as many are taken as fail, and at least 10. Past the cap, both kinds are sampled.
    """
    if repeats < 1 or (healthy or 0) < 0:
        raise InputError("The repeats must be at least 1, and the number of healthy conversations at least 0.")
    if changes == Changes():
        raise InputError("There is nothing to try. " + hint("change"))
    room, least = max_calls // (2 * repeats), 1 if healthy == 0 else 2
    if room < least:
        raise InputError(f"The smallest experiment makes {2 * repeats * least} calls, and the cap is {max_calls}.")
    where = where or Filter()
    if not (faulty := queries.ids(store, replace(where, symptom=symptom))):
        raise InputError(f"No conversation has the symptom {symptom}, so there is nothing to ask again.")
    chooser = _Chooser(Diagnoser(store), changes, common or Changes(), api)
    failing = chooser.failing(faulty, symptom, where, room)
    if chooser.settings:
        check_unset(changes, *chooser.settings)
    if not failing:
        if chooser.names:
            check_names(changes, chooser.names)
        message = f"No conversation with {symptom} can be asked again."
        for note in chooser.notes():
            message += " " + note
        raise InputError(message)
    notes = chooser.notes()
    wanted = max(len(failing), _FEWEST_HEALTHY) if healthy is None else healthy
    sound = queries.ids(store, replace(where, tool="", symptom="", cause="", certain=False, faulty=False))
    sample = list(islice(chooser.healthy(sound, failing), min(wanted, max(room - len(failing), room // 2))))
    if (kept := min(len(failing), room - len(sample))) + chooser.left_out < len(faulty):
        notes.append(f"The cap leaves room for {kept} of the {len(faulty):,} that fail. " + hint("max_calls"))
    if not sample:
        notes.append("No healthy conversation is asked, so the experiment cannot show what the change breaks.")
    cases, asked = failing[:kept] + sample, failing[0].round.exchange.api
    notes = review(asked, [(case.recorded, case.new) for case in cases], changes) + notes
    notes += dict.fromkeys(note for case in cases for note in case.notes)
    review(asked, [(case.recorded, case.old) for case in cases], Changes())
    mutes = mute_list.read(store, [case.conversation.id for case in cases])
    return Plan(symptom, asked, cases, repeats, notes, chooser.diagnoser.rules, mutes)


class _Chooser:
    """Makes cases of one API, no two alike, and counts the failing conversations that it leaves out."""

    def __init__(self, diagnoser: Diagnoser, changes: Changes, common: Changes, api: Api | None) -> None:
        self.diagnoser, self._changes, self._common, self._api = diagnoser, changes, common, api
        self._random = random.Random(0)
        self.names: set[str] = set()  # of the tools that were offered
        self.settings: tuple[Api, set[str]] | None = None  # that were recorded, and their API
        self._seen: set[Hashable] = set()
        self._skipped = Counter[str]()

    @property
    def left_out(self) -> int:
        return self._skipped.total()

    def notes(self) -> list[str]:
        return [f"Left out, {amount:,}: " + reason for reason, amount in self._skipped.most_common()]

    def _shuffled(self, ids: list[str]) -> Iterator[Conversation]:
        return self.diagnoser.conversations(self._random.sample(sorted(ids), min(len(ids), _MOST_READ)))

    def failing(self, ids: list[str], symptom: str, where: Filter, most: int) -> list[Case]:
        names = {tool.name for tool in self._changes.tools or ()}
        cases: list[Case] = []
        strangers: list[Case] = []
        for conversation in self._shuffled(ids):
            faults = [
                fault
                for fault in conversation.findings
                if fault.symptom == symptom and not fault.muted and 1 <= fault.round <= len(conversation.rounds)
                if where.tool in ("", fault.tool) and where.cause in ("", fault.cause) and can_ask(fault)
            ]
            if not faults:
                self._skipped["no other reply would fix the fault. Replay it to test your code."] += 1
                continue
            fault = min(faults, key=lambda fault: fault.round)
            case = self._case(conversation, conversation.rounds[fault.round - 1], fault)
            if isinstance(case, str):
                self._skipped[case] += 1
            elif names and case.round.tools and not names & {tool.name for tool in case.round.tools}:
                self._skipped[_STRANGER] += 1
                strangers += [case][: most - len(strangers)]
            else:
                cases.append(case)
            if len(cases) == most:
                break
        if strangers and not cases:  # then every tool was renamed
            del self._skipped[_STRANGER]
        return cases or strangers

    def healthy(self, ids: list[str], failing: list[Case]) -> Iterator[Case]:
        """Yields healthy rounds that offer a tool of the failing ones, and so belong to the same agent."""
        names = {name for case in failing for name in offered(case.round.exchange.api, case.new)}
        names |= {tool.name for case in failing for tool in case.round.tools}
        after_results = any(_follows_results(case.round) for case in failing)
        for conversation in self._shuffled(ids):
            rounds = [
                round_
                for round_ in conversation.rounds
                if round_.reply.message
                and round_.exchange.finished
                and any(tool.name in names for tool in round_.tools)
                if after_results or round_.calls or not _follows_results(round_)  # summing up a result says little
            ]
            if rounds and isinstance(case := self._case(conversation, self._random.choice(rounds), None), Case):
                yield case

    def _case(self, conversation: Conversation, round_: Round, fault: Finding | None) -> Case | str:
        """Makes the case for one round, or says why it cannot be asked again."""
        api = round_.exchange.api
        if self._api not in (None, api):
            return f"the round used the {api} API, and an experiment uses only one. " + hint("api")
        if lacks_definitions(conversation):
            return "the spans do not hold the tool definitions, so the old request cannot be made."
        try:
            recorded, notes = standalone(conversation, round_)
        except InputError:
            return "the request was not recorded whole."
        model = self._common.model or round_.model or conversation.model or None
        old = replace(self._common, model=model).applied(api, recorded)
        old, new = (respelled(conversation, api, request) for request in (old, self._changes.applied(api, old)))
        self.names |= offered(api, new).keys()
        self.settings = self.settings or (api, set())
        self.settings[1].update(settings.removable(api, recorded))
        if offered(api, new) == offered(api, old) and _beside_tools(api, new) == _beside_tools(api, old):
            return "the change makes no difference to the request."
        if bound_thinking.is_unbound_from_recording(api, recorded, new):  # from both, so that only the change differs
            notes.append(bound_thinking.note_on(api, new))
            old, new = bound_thinking.dropped(api, old), bound_thinking.dropped(api, new)
        if (content := _content(api, old)) in self._seen:
            return "another conversation asks exactly the same."
        self._seen.add(content)
        self._api = api
        return Case(conversation, round_, fault, recorded, old, new, tuple(notes))


def _follows_results(round_: Round) -> bool:
    return bool(round_.messages and round_.messages[-1].results)


def _beside_tools(api: Api, request: dict[str, Json]) -> object:
    """Gives all but the definitions. In some APIs the tool choice stands among them."""
    return without(request, *PROVIDERS[api].TOOL_MEMBERS), PROVIDERS[api].tool_choice(request)


def _content(api: Api, request: dict[str, Json]) -> Hashable:
    """What the request says. Other ids, or another time in the system prompt, make no new question."""
    messages = map(PROVIDERS[api].message, history_of(api, request))
    said = tuple(
        (
            USUAL.masked(m.text) if m.role in INSTRUCTIONS else m.text,
            tuple(map(signature_of, m.calls)),
            tuple(result.text for result in m.results),
        )
        for m in messages
    )
    return (
        USUAL.masked(PROVIDERS[api].system(request)),
        said,
        frozenset(offered(api, request)),
        str(request.get("model")),
    )
