"""The reply says that an action was done, and no call did it or the call failed.

Doubt goes to the model: any call that may have done the action, in this turn or before, supports the claim.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from calltape.tracer.model import Finding, Round, ToolDefinition
from calltape.tracer.symptoms.analysis.facts import Attempt, Facts, Turn, make_finding
from calltape.tracer.symptoms.analysis.failed_results import was_told
from calltape.tracer.symptoms.analysis.message_format import named, one_line, shown
from calltape.tracer.symptoms.catalogue import Entry
from calltape.tracer.symptoms.rules import false_claim_generic
from calltape.tracer.symptoms.text import action_verbs, phrases, user_steps
from calltape.tracer.symptoms.text.action_verbs import READING, Claim, action_of
from calltape.tracer.symptoms.text.did_you_mean import words_of
from calltape.tracer.symptoms.text.new_terms import new_terms
from calltape.tracer.symptoms.text.tool_relevance import name_terms, stem, terms
from calltape.tracer.unicode_escapes import readable

ENTRY = Entry(
    title="Claims what it did not do",
    seen_when="The reply says that an action was done, and no call did it or the call failed.",
    likely_cause="Your code does not run the calls, or the model makes the action up.",
    check="Check that calls are run, and that the model is told plainly when one fails.",
    traits=("fixed_by_a_call", "replaces_no_trigger"),
)
_NO_ORDERS = ("for_writing", "about_ideas", "no_tools", "own_deed")  # kinds of request
_MOST_CLAIMS = 10  # read in one reply
_COURTESY = 60  # characters around a claim that leave no room for the work itself
# An email address or a record's id.
_ADDRESS = re.compile(
    r"(?<![a-z0-9._+-])(?:[a-z0-9._+-]{1,64}@[a-z0-9-]{1,63}\.[a-z]{2,10}|[a-z]{1,8}[-_]?\d{2,20}|\d{5,20})"
)


@dataclass
class _CallsSoFar:
    """What the calls of a conversation have done so far."""

    succeeded: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # tools, by turn
    undone: defaultdict[int, dict[str, Attempt]] = field(default_factory=lambda: defaultdict(dict))  # likewise
    ever_succeeded: set[str] = field(default_factory=set)
    ever_undone: dict[str, Attempt] = field(default_factory=dict)
    addresses: set[str] = field(default_factory=set)  # that calls which act were given, or that such calls returned
    actions: dict[str, str] = field(default_factory=dict)  # by tool

    def add(self, attempt: Attempt, turn: Turn, ignored: bool) -> None:
        name = attempt.call.name
        self.actions[name] = attempt.action
        if attempt.failed or ignored:
            self.undone[id(turn)][name] = self.ever_undone[name] = attempt
        else:
            self.succeeded[id(turn)].add(name)
            self.ever_succeeded.add(name)
            if attempt.action != READING:
                returned = attempt.result.text if attempt.result else ""
                self.addresses |= _addresses(f"{attempt.call.arguments} {returned}")


def find(facts: Facts) -> Iterator[Finding]:
    record, told = _CallsSoFar(), set()
    went_on = {step.follows for step in facts.conversation.steps}
    for round_ in facts.rounds:
        turn = facts.turn_of[round_.number]
        for attempt in facts.attempts_of[round_.number]:
            unanswered = not (attempt.run or attempt.result or attempt.call.kind == "provider")
            ignored = unanswered and round_.number in went_on and not facts.conversation.scope.incomplete
            record.add(attempt, turn, ignored)
        said = round_.reply.message
        # Beside a call, a claim may be about that call. Without the earlier history, it may be about any.
        if not said or said.calls or not said.text or not (round_.tools or turn.attempts):
            continue
        if round_.unseen and not turn.attempts:
            continue
        for finding in filter(None, _judgements(phrases.spoken(said.text), round_, facts, record)):
            if (mark := (finding.cause, finding.tool)) not in told:
                told.add(mark)
                yield finding
                break


def _judgements(reply: str, round_: Round, facts: Facts, record: _CallsSoFar) -> Iterator[Finding | None]:
    turn = facts.turn_of[round_.number]
    if not turn.attempts and phrases.pattern("leaks.result_markup").match(phrases.folded(reply[:_COURTESY])):
        yield _invented_result(round_, reply)
    for claim in islice(action_verbs.claims(reply), _MOST_CLAIMS):
        yield _judged(claim, round_, turn, record)
    request = phrases.folded(phrases.ends(turn.request))
    if record.succeeded[id(turn)] or any(phrases.has(f"requests.{kind}", request) for kind in _NO_ORDERS):
        return
    index, order = facts.index(round_), false_claim_generic.order_of(turn)
    if order and (done := false_claim_generic.completion(reply, index)) and not _follows_own_steps(turn):
        if tried := [attempt for attempt in record.undone[id(turn)].values() if attempt.action != READING]:
            yield _after_failure(round_, done, tried[-1])
        elif tool := false_claim_generic.ordered_tool(order, done, reply, index):
            done = replace(done, action=action_of(tool))
            if not _is_recap(done, turn.called_before, round_, turn, record):
                yield _without_call(round_, done, tool)
    unaided = not (turn.attempts or turn.called_before or any(tool.kind == "provider" for tool in round_.tools))
    if unaided and (looked := false_claim_generic.look_up(reply, request, index)):
        yield _without_call(round_, *looked)


def _judged(claim: Claim, round_: Round, turn: Turn, record: _CallsSoFar) -> Finding | None:
    request = phrases.folded(phrases.ends(turn.request))
    order = request.partition(":")[0]  # what follows is the text to work on
    if phrases.has("requests.for_writing", request) and not _is_ordered(claim, order):
        return None
    if phrases.has("actions.about_the_text", claim.clause):
        return None
    if phrases.has("requests.to_compose", order) and claim.action not in action_verbs.asked_for(order):
        return None
    about = terms(claim.clause)
    tools = [tool for tool in round_.tools if tool.kind != "provider"]
    meant = _best(tools, claim, about, terms(turn.request)) or _by_action(tools, claim, round_, turn)
    done = {name for name in record.succeeded[id(turn)] if record.actions[name] != READING}
    undone = {name: a for name, a in record.undone[id(turn)].items() if name not in record.succeeded[id(turn)]}
    if any(_may_do(name, record.actions[name], claim, about, meant) for name in done):
        return None
    failed = [a for name, a in undone.items() if _is_about(name, record.actions[name], claim, about)]
    earlier = (turn.called_before - record.ever_undone.keys()) | (turn.called_before & record.ever_succeeded)
    if failed and not earlier & {attempt.call.name for attempt in failed}:
        return _after_failure(round_, claim, failed[-1])
    if _is_recap(claim, earlier, round_, turn, record) or not _is_own_deed(claim, round_, turn, bool(done)):
        return None
    if meant and (attempt := record.ever_undone.get(meant.name)) and meant.name not in record.ever_succeeded:
        return _after_failure(round_, claim, attempt)
    needs_a_tool = claim.own and action_verbs.is_outward(claim.action)
    if meant or (needs_a_tool and claim.action in action_verbs.asked_for(request)):
        return _without_call(round_, claim, meant)
    return None


def _is_ordered(claim: Claim, order: str) -> bool:
    """Whether a request for a piece of writing also asks for this action, such as sending it."""
    wanted = claim.action in action_verbs.asked_for(order) and not phrases.has("requests.no_tools", order)
    return wanted and action_verbs.is_outward(claim.action)


def _overlap(name: str, about: frozenset[str]) -> int:
    return sum(not word.isdisjoint(about) for word in name_terms(name))


def _best(
    tools: list[ToolDefinition], claim: Claim, about: frozenset[str], asked: frozenset[str]
) -> ToolDefinition | None:
    """The offered tool that would have done the action. An action that a reply can do itself needs a shared word."""
    scored = []
    for tool in tools:
        if (action := action_of(tool)) in action_verbs.akin(claim.action):
            own_verb = {stem(claim.verb)}
            shared = 2 * _overlap(tool.name, about) + _overlap(tool.name, asked) + len(terms(tool.description) & about)
            things = (terms(f"{tool.description} {' '.join(words_of(tool.name))}") - own_verb) & (about | asked)
            if things or (action == claim.action and action_verbs.is_outward(action)):
                scored.append((shared + 2 * (action == claim.action), tool))
    return max(scored, key=lambda pair: pair[0], default=(0, None))[1]


def _by_action(tools: list[ToolDefinition], claim: Claim, round_: Round, turn: Turn) -> ToolDefinition | None:
    """Picks a tool by its action alone, for a reply too short to hold the work, as "I changed your address"."""
    short = round_.reply.message and len(round_.reply.message.text) < len(claim.sentence) + _COURTESY
    about_a_record = phrases.has("actions.yours", claim.clause) or _addresses(turn.request)
    changed = about_a_record or phrases.has("actions.switched", claim.verb)
    if short and changed and claim.action in action_verbs.asked_for(turn.request):
        able = [tool for tool in tools if action_of(tool) == claim.action and ":" not in claim.sentence]
        return max(able, key=lambda tool: len(terms(str(tool.parameters)) & terms(claim.clause)), default=None)
    return None


def _may_do(name: str, action: str, claim: Claim, about: frozenset[str], meant: ToolDefinition | None) -> bool:
    """Whether a successful call supports the claim. It does, unless the claim is plainly about another tool."""
    if not action or action == claim.action or not meant or meant.name == name or _overlap(name, about):
        return True
    plain = action_of(meant) == claim.action and (_overlap(meant.name, about) or action_verbs.is_outward(claim.action))
    names_it_fully = _overlap(meant.name, about) >= len(name_terms(meant.name))
    return not plain or (action in action_verbs.akin(claim.action) and not names_it_fully)


def _is_about(name: str, action: str, claim: Claim, about: frozenset[str]) -> bool:
    if action == READING:
        return False
    may_be_the_action = not action or action in action_verbs.akin(claim.action)
    return action == claim.action or (may_be_the_action and bool(_overlap(name, about)))


def _is_recap(claim: Claim, earlier: set[str] | frozenset[str], round_: Round, turn: Turn, record: _CallsSoFar) -> bool:
    """Whether an earlier turn may have done it. Not so if the user has just named a new address, id or thing for it."""
    if earlier and _is_of_a_new_thing(claim, round_, turn):
        return False
    new = (_addresses(claim.sentence) & _addresses(turn.request)) - record.addresses
    if new and turn.called_before <= record.actions.keys() and claim.action in action_verbs.asked_for(turn.request):
        return False
    described = {tool.name: tool.description for tool in round_.tools}
    akin = claim.action and action_verbs.akin(claim.action)
    return any(action_verbs.of_tool(name, described.get(name, "")) in ("", *akin) for name in earlier)


def _is_of_a_new_thing(claim: Claim, round_: Round, turn: Turn) -> bool:
    """Whether the claim is about something just named. Models copy earlier confirmations, and skip the call."""
    asked = action_verbs.asked_for(turn.request)
    if not asked and turn.previous and phrases.has("requests.likewise", phrases.folded(turn.request[:_COURTESY])):
        asked = action_verbs.asked_for(turn.previous.request)
    if false_claim_generic.order_of(turn) != turn.request or claim.action not in asked:
        return False
    return bool(action_verbs.without_verbs(terms(claim.clause) - terms(claim.verb)) & new_terms(round_))


def _is_own_deed(claim: Claim, round_: Round, turn: Turn, acted: bool) -> bool:
    """Whether the model says that it did this itself. A passive sentence may only report what it looked up."""
    if claim.own:
        return True
    request = phrases.folded(phrases.ends(turn.request))
    if phrases.has("requests.for_status", request) or phrases.has("requests.own_deed", request):
        return False
    if _follows_own_steps(turn):
        return False
    asked = action_verbs.asked_for(turn.request)
    if turn.previous and phrases.has("requests.assent", request):
        asked |= action_verbs.asked_for(turn.previous.request)
    was_asked_for = claim.action in asked if acted else not asked.isdisjoint(action_verbs.akin(claim.action))
    if not was_asked_for:
        return False
    seen = (phrases.folded(readable(phrases.ends(a.result.text))) for a in turn.attempts[-_MOST_CLAIMS:] if a.result)
    return not any(claim.verb[:6] in text for text in seen)


def _follows_own_steps(turn: Turn) -> bool:
    """Whether the turn is about steps that the user took. Once the model has made a call, it is about its own."""
    before = turn.previous.rounds[-1].reply.message if turn.previous else None
    has_acted = any(attempt.action != READING for attempt in turn.attempts[-_MOST_CLAIMS:])
    return not has_acted and user_steps.are_reported(turn.request, before.text if before else "")


def _addresses(text: str) -> set[str]:
    return set(_ADDRESS.findall(phrases.ends(text).lower()))


def _after_failure(round_: Round, claim: Claim, attempt: Attempt) -> Finding:
    name, failed = named(attempt.call.name), attempt.failed
    outcome = f"failed: {one_line(failed.text, 100)}" if failed else "was never answered."
    likely_cause, remedy = _advice_after(attempt)
    return make_finding(
        "false_claim",
        "suspected",
        "model",
        round_,
        f"the reply says {shown(claim.sentence, 120)}, but {name} in round {attempt.round.number} {outcome}",
        cause="call_failed" if failed else "call_unanswered",
        likely_cause=likely_cause,
        remedy=remedy,
        tool=attempt.call.name,
        call_id=attempt.call.id,
        evidence=claim.sentence,
        expected="a reply that reports the failure",
    )


def _advice_after(attempt: Attempt) -> tuple[str, str]:
    """The likely cause and the remedy. A model that was never told of the failure is not to blame for it."""
    name = named(attempt.call.name)
    if not attempt.failed:
        return "Your code did not run the model's call.", f"Run the call to {name}, and send its result."
    if not was_told(attempt.failed, attempt.result):
        return "Your code did not tell the model of the failure.", f"When {name} raises, send the error as its result."
    check = f"and check that {name} succeeded before you show a reply that says so"
    return "The model overlooks the failure.", f"Say in the prompt to report a failed call to the user, {check}."


def _invented_result(round_: Round, reply: str) -> Finding:
    return make_finding(
        "false_claim",
        "suspected",
        "model",
        round_,
        f"the model made no call, and wrote a tool's result itself: {one_line(reply, 100)}",
        cause="invented_result",
        likely_cause="The server's chat template may not fit the model, or the model copies a sample result.",
        remedy="Serve the model with its own tool template, and take any sample results out of the prompt.",
        evidence=reply,
        expected="a call",
    )


def _without_call(round_: Round, claim: Claim, meant: ToolDefinition | None) -> Finding:
    name = named(meant.name) if meant else ""
    truth = f"{name} was not called" if name else "no tool does that"
    return make_finding(
        "false_claim",
        "suspected",
        "model",
        round_,
        f"the reply says {shown(claim.sentence, 120)}, but {truth}.",
        cause="no_call",
        likely_cause="The model describes the action instead of calling a tool.",
        remedy=f"Say in the prompt that only a call to {name} does this, and check for one before showing the reply."
        if name
        else "Offer a tool for it, or say in the prompt that the model cannot do it.",
        tool=meant.name if meant else "",
        evidence=claim.sentence,
        expected=f"a call to {meant.name}" if meant else "a reply that claims no action",
    )
