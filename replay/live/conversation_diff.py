"""Sets two conversations side by side: which rounds go together, what differs in each, and how the findings changed.

Rounds are compared by what they say. Ids that a server made up, and the spelling of arguments, do not count.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from calltape.replay.json_diff import NOTHING, Difference, Ignore, differences
from calltape.replay.live.failed_calls import error_text
from calltape.replay.live.reply_grade import FIXED_BY_A_CALL, can_ask, fixes
from calltape.replay.live.request_edits import system_prompt
from calltape.replay.live.tool_results import signature_of
from calltape.tracer.model import Conversation, Finding, Json, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.providers.endings import is_refusal
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.reports import json_output

_MOST_DIFFERENCES = 20  # in one round's request
_LONGEST_ALIGNED = 500  # rounds; aligning is quadratic or worse, so longer ones are paired in order
_NO_RESULTS = Ignore(["results"], builtin=False)


@dataclass(frozen=True, slots=True)
class Row:
    """A round of each conversation, or of one alone."""

    a: Round | None
    b: Round | None
    same_reply: bool
    request: list[Difference]  # without those that the row before already had

    @property
    def numbers(self) -> str:
        """The round's number, such as `3`, or `3/4` where the two conversations are out of step."""
        return "/".join(dict.fromkeys(str(round_.number) for round_ in (self.a, self.b) if round_))

    @property
    def same(self) -> bool:
        return self.same_reply and not self.request


@dataclass(frozen=True, slots=True)
class Comparison:
    a: Conversation
    b: Conversation
    rows: list[Row]
    gone: list[Finding]  # of a
    stayed: list[Finding]  # of b
    came: list[Finding]  # of b
    unsettled: list[Finding]  # of a; b has none like it, but neither does it do what was needed

    @property
    def findings(self) -> dict[str, list[Finding]]:
        return {"gone": self.gone, "unsettled": self.unsettled, "stayed": self.stayed, "came": self.came}

    def as_json(self) -> dict[str, Json]:
        rounds = [
            {
                "a": _round_json(row.a),
                "b": _round_json(row.b),
                "same": row.same,
                "request": [difference.as_json() for difference in row.request],
            }
            for row in self.rows
        ]
        return {
            "a": self.a.id,
            "b": self.b.id,
            "same": all(row.same for row in self.rows),
            "rounds": rounds,
            "findings": {kind: [*map(json_output.finding, each)] for kind, each in self.findings.items()},
        }


def _round_json(round_: Round | None) -> dict[str, Json] | None:
    if round_ is None:
        return None
    return {
        "round": round_.number,
        "text": round_.reply.message.text if round_.reply.message else "",
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in round_.calls],
        "error": round_.reply.error.message if round_.reply.error else error_text(round_) or None,
        "refusal": is_refusal(round_.reply),
    }


def compare(a: Conversation, b: Conversation) -> Comparison:
    """The findings are those that the conversations carry, so diagnose them first."""
    rows: list[Row] = []
    standing: list[Difference] = []
    for left, right in _paired(a.steps, b.steps):
        if not (left and right):
            rows.append(Row(left, right, False, []))
            continue
        settings = list(islice(differences(_settings(left), _settings(right)), _MOST_DIFFERENCES))
        # Results are worth comparing only where they answer the same calls.
        sent = differences(_sent(left), _sent(right), NOTHING if _asked(a, left) == _asked(b, right) else _NO_RESULTS)
        new = [each for each in settings if each not in standing] + list(islice(sent, _MOST_DIFFERENCES))
        rows.append(Row(left, right, _said(left) == _said(right), new))
        standing = settings
    then, now = ([finding for finding in each.findings if not finding.muted] for each in (a, b))
    (stayed, came), (_, missing) = _split(now, then), _split(then, now)
    turns = _turns(rows)
    fixed = {finding.key for finding in missing if _is_fixed(finding, a, b, turns)}
    gone, unsettled = [f for f in missing if f.key in fixed], [f for f in missing if f.key not in fixed]
    return Comparison(a, b, rows, gone, stayed, came, unsettled)


def _paired(left: Sequence[Round], right: Sequence[Round]) -> Iterator[tuple[Round | None, Round | None]]:
    """Rounds that call the same tools, or answer the same question, go together; the others go in order."""
    if max(len(left), len(right)) > _LONGEST_ALIGNED:
        yield from zip_longest(left, right)
        return
    start = next((n for n, (x, y) in enumerate(zip(left, right, strict=False)) if _said(x) != _said(y)), None)
    start = min(len(left), len(right)) if start is None else start
    yield from zip(left[:start], right[:start], strict=True)
    left, right = left[start:], right[start:]
    matcher = SequenceMatcher(None, [*map(_shape, left)], [*map(_shape, right)], autojunk=False)
    for _, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        yield from zip_longest(left[left_start:left_end], right[right_start:right_end])


def _shape(round_: Round) -> Hashable:
    """A round that opens a turn is known by the user's words, so that turns stay level. Another, by its calls."""
    return tuple(_sent(round_)["user"]) or frozenset(call.name for call in round_.calls)


def _said(round_: Round) -> Hashable:
    message, error = round_.reply.message, round_.reply.error
    calls = tuple(map(signature_of, round_.calls))
    return message and message.text.strip(), calls, error and error.type, is_refusal(round_.reply)


def _settings(round_: Round) -> dict[str, Json]:
    provider = PROVIDERS[round_.exchange.api]
    request = provider.canonical(round_.request)
    # These are shown in another form, or say only where the history is kept.
    skipped = (*provider.TOOL_MEMBERS, provider.SYSTEM, provider.HISTORY, *provider.HISTORY_RULES.ties)
    tools = {
        tool.name: {"description": tool.description, "parameters": tool.parameters, "strict": tool.strict or None}
        for tool in round_.tools
    }
    rest = {key: value for key, value in request.items() if key not in skipped}
    mode, forced = provider.tool_choice(request)
    if mode != "auto" and rest.keys().isdisjoint(provider.CHOICE_MEMBERS):  # it stands among the tools
        rest["tool choice"] = forced or mode
    held = round_.follows and is_held(round_)
    rest |= {"model": round_.model} if round_.model else {}  # which a URL alone may have named
    return rest | {"system": (round_.system if held else system_prompt(round_)) or None, "tools": tools}


def _sent(round_: Round) -> dict[str, Json]:
    """What is new in the request, leaving out the repeated reply."""
    return {
        "user": [message.text for message in round_.new_messages if message.role == "user" and message.text],
        "results": [result.text for message in round_.new_messages for result in message.results],
    }


def _asked(conversation: Conversation, round_: Round) -> list[Hashable]:
    """The calls that the round's request answers."""
    return [*map(signature_of, conversation.rounds[round_.follows - 1].calls)] if round_.follows else []


def _split(findings: Sequence[Finding], others: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Those that the others have too, in whatever round, and the rest. One with the same key is matched first."""
    keys = {other.key for other in others}
    left = Counter((other.symptom, other.tool) for other in others)
    matched = set()
    for finding in sorted(findings, key=lambda finding: finding.key not in keys):
        if left[finding.symptom, finding.tool] > 0:
            left[finding.symptom, finding.tool] -= 1
            matched.add(finding.key)
    return [f for f in findings if f.key in matched], [f for f in findings if f.key not in matched]


def _is_fixed(finding: Finding, a: Conversation, b: Conversation, turns: dict[int, list[Round]]) -> bool:
    """Whether b shows that a fault of a's is gone, and not merely that no rule fired."""
    forked = b.scope.source == "fork" and b.scope.parent_id == a.id
    if not can_ask(finding):
        cause = next((each for each in a.findings if each.key == finding.caused_by), None)
        if forked:  # a fork runs none of the user's code
            return bool(cause and can_ask(cause) and _is_fixed(cause, a, b, turns))
        return not (b.steps and error_text(b.steps[-1]))  # an error may have come before the fault could
    start = (b.scope.fork_round or 1) if forked else 1
    asked = [round_ for round_ in turns.get(finding.round, []) if round_.number >= start]
    if finding.round < start or not asked:
        return False
    if finding.symptom in FIXED_BY_A_CALL:
        faulty = {each.round for each in b.findings if can_ask(each)}
        return any(fixes(finding, round_) for round_ in asked if _is_answered(round_) and round_.number not in faulty)
    return _is_answered(asked[-1]) and (finding.symptom != "loop" or not asked[-1].calls)


def _is_answered(round_: Round) -> bool:
    return round_.reply.message is not None and not error_text(round_) and not is_refusal(round_.reply)


def _turns(rows: Sequence[Row]) -> dict[int, list[Round]]:
    """For each round of a, the rounds of b in the same turn of the user."""
    turns: dict[int, list[Round]] = {}
    turn: list[Round] = []
    for row in rows:
        if any(round_ and _sent(round_)["user"] for round_ in (row.a, row.b)):
            turn = []
        if row.a:
            turns[row.a.number] = turn
        if row.b:
            turn.append(row.b)
    return turns
