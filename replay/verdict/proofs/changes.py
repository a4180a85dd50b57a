"""Proves that nothing else changed, so that the tape's replies still answer the requests.

A request must tell the model what the recorded one did. Where that one was at fault, or the tape has none, it must go
on from the request before it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from calltape.replay.json_diff import Difference, differences, first_difference
from calltape.replay.verdict.evidence import NEEDS_A_MODEL, Evidence, Objection
from calltape.replay.verdict.failure_reports import reports_failure
from calltape.replay.verdict.notation import leaves_of, surplus
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import INSTRUCTIONS, Json, Message, Round, ToolResult
from calltape.tracer.providers import CHAT, PROVIDERS
from calltape.tracer.reader.history import server_ids
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.symptoms.analysis.facts import tool_choice

Said = list[tuple[str, str]]  # each with its role or kind
Place = tuple[str | None, int]  # a result's id, and its number among those with that id, as servers reuse or omit ids

# Members of a request that do not bear on the reply. Any other does.
_OF_THE_CACHE = ("cache_control", "prompt_cache_key", "prompt_cache_retention")
_INERT = {"metadata", "safety_identifier", "service_tier", "store", "stream", "stream_options", "user", *_OF_THE_CACHE}
_DEFAULTS: dict[str, Json] = {"parallel_tool_calls": [True], "n": [1]}
_DEFAULTS |= dict.fromkeys(("tool_choice", "function_call"), ("auto", {"type": "auto"}))
_NAMES = {"model": "the model", "prompt": "the prompt"}
_NAMES |= {provider.SYSTEM: "the prompt" for provider in PROVIDERS.values()}
_NAMES |= {member: "the tool definitions" for provider in PROVIDERS.values() for member in provider.TOOL_MEMBERS}
_RESHAPED = ("orphan_result", "result_lost")  # a fix for these changes how far back a history goes
_MISCAST = ("wrong_role", "message_between", "text_before_result")  # and for these, what one message is


def objections(case: Evidence) -> Iterator[Objection]:
    comparison, rounds = _Comparison(case), case.played.replayed.rounds
    for then, now in case.requests:
        before = rounds[now.follows - 1] if now.follows else None
        if then:
            changed = then.number in case.differences and comparison.with_recorded(then, now, before)
        else:
            changed = comparison.past_the_end(now, before)
        if changed:
            number = (then or now).number
            yield Objection("changes", f"In round {number}, {changed} changed." + NEEDS_A_MODEL, round=number)


class _Comparison:
    """Each comparison says in a few words what has changed. It is empty if the model would notice nothing."""

    def __init__(self, case: Evidence) -> None:
        self._case, steps = case, case.recorded.steps
        self._provider = PROVIDERS[steps[0].exchange.api] if steps else CHAT
        self._masked = cache(case.ignore.masked)
        self._arguments = cache(lambda text: sorted(map(str, leaves_of(text or "{}", case.exact.masked).items())))
        self._causes = {finding.cause for finding in case.faults}
        self._was_faulty = bool(case.faults)
        self._invalid_calls = {call.asked.id for call in case.calls if not call.is_sound}
        self._beside_calls = {each.reply.message.text.strip() for each in steps if each.reply.message and each.calls}
        miscast = (each for each in case.faults if each.cause in _MISCAST)
        self._miscast = {steps[each.round - 1].messages[each.message_index or 0].text for each in miscast}

    def with_recorded(self, then: Round, now: Round, before: Round | None) -> str:
        messages, is_reshaped = self._case.history(then, now), not self._causes.isdisjoint(_RESHAPED)
        if changed := self._setting(then, now, before):
            return changed
        if self._was_faulty and before and is_held(now) != is_held(then):  # the two have no messages in common
            return self._continuation(before, now)
        if self._prompts(then.messages, INSTRUCTIONS) != self._prompts(messages, INSTRUCTIONS):
            return "the prompt"
        turns = slice(-1, None) if is_reshaped else slice(None)
        if self._prompts(then.messages, ["user"])[turns] != self._prompts(messages, ["user"])[turns]:
            return "what the user said"
        if is_reshaped:
            return "" if not before or self._goes_on_from(before, now, may_trim=True) else "the history"
        is_as_recorded = self._outline(messages) == self._outline(then.messages)
        is_expected = is_as_recorded or (self._was_faulty and before and self._goes_on_from(before, now))
        if not (is_expected and _echoes(then.messages) <= _echoes(messages)):
            return "the history"
        return self._earlier_result(messages, then, now, before)

    def past_the_end(self, now: Round, before: Round | None) -> str:
        played = self._case.played
        # A line of code that the recording never reached may leave out settings, as a last step does its tools.
        members = {*now.request, *(before or now).request} - {"model"} if played.ends_on_new_line else ()
        spared = {key for key in members if now.request.get(key) in (None, "none")}
        earlier = played.replayed.rounds[: now.number - 1]
        settings = [self._setting(each, now, before, spared) for each in reversed(earlier)]
        if settings and all(settings):
            return settings[0]
        return self._continuation(before, now) if before else ""

    def _continuation(self, before: Round, now: Round) -> str:
        case = self._case
        old, new = self._prompts([] if is_held(now) else before.messages), self._prompts(now.messages)
        if new[: len(old)] != old:
            return "the prompt or the question"
        # After a call the program may add what it has added before, or tell of a failure. After an answer it is free.
        usual = self._prompts(m for step in case.recorded.steps if step.follows for m in step.new_messages)
        has_failed = any(call.findings for call in case.calls if call.next_request is now)
        for _, text in (each for each in new[len(old) :] if before.calls and each not in usual):
            if not (has_failed and reports_failure(ToolResult(None, text))):
                return "the prompt"
        return (
            self._earlier_result(now.messages, None, now, before) if self._goes_on_from(before, now) else "the history"
        )

    def _setting(self, then: Round, now: Round, before: Round | None, spared: Iterable[str] = ()) -> str:
        case, provider = self._case, PROVIDERS[then.exchange.api]
        free, rules = {provider.HISTORY, *_INERT, *spared}, provider.HISTORY_RULES
        of_the_code = (*provider.CHOICE_MEMBERS, *rules.ties)  # the rest is of the prompt
        may_choose = "forced_tool_choice" in self._causes or not free.isdisjoint(provider.CHOICE_MEMBERS)
        free |= {*provider.CHOICE_MEMBERS} if may_choose else set()
        inherited = rules.inherited if is_held(then) or is_held(now) else ()
        if inherited and not case.ignore_prompt and first_difference(_offer(then), _offer(now), case.ignore):
            return "the prompt" if then.tools == now.tools else "the tool definitions"
        for key in (key for key in then.request | now.request if key not in inherited):
            old, new = _unless_default(key, then), _unless_default(key, now)
            names_last_reply = (
                before is not None and key == rules.previous_reply.partition(".")[0] and _names(now, before)
            )
            is_compared = key not in free and not names_last_reply and (key in of_the_code or not case.ignore_prompt)
            if is_compared and first_difference(old, new, case.ignore, (key,)):
                return _NAMES.get(key, f"the setting {key[:40]}")
        if tool_choice(then) != tool_choice(now) and not may_choose and free.isdisjoint(provider.TOOL_MEMBERS):
            return "the tool choice"  # in some APIs it stands among the definitions
        # Even where the prompt is ignored, each tool is still offered with all its parameters.
        old, new = ({tool.name: {"parameters": tool.parameters} for tool in each.tools} for each in (then, now))
        has_lost_some = (
            case.ignore_prompt
            and free.isdisjoint(provider.TOOL_MEMBERS)
            and any(map(_is_a_loss, differences(old, new, case.ignore)))
        )
        return "the tool definitions" if has_lost_some else ""

    def _goes_on_from(self, before: Round, now: Round, *, may_trim: bool = False) -> bool:
        """Whether a history is the one before it with its reply, and then at most new prompts."""
        is_dropped = any(call.is_asked_again for call in self._case.calls if call.next_request is now)
        reply = [before.reply.message] if before.reply.message and not is_dropped else []
        start, outline = self._outline([] if is_held(now) else [*before.messages, *reply]), self._outline(now.messages)
        if may_trim:  # old rounds may go, and the latest stays
            start, outline = ([each for each in side if each[0] != "prompt"] for side in (start, outline))
            start = start[-max(len(outline), len(before.calls), 1) :]
        return outline[: len(start)] == start and all(kind == "prompt" for kind, _ in outline[len(start) :])

    def _earlier_result(self, messages: Sequence[Message], then: Round | None, now: Round, before: Round | None) -> str:
        """A result is judged when it is first sent. From then on it stays as it is, or as it was recorded."""
        sent: defaultdict[Place, list[str]] = defaultdict(list)
        for _, place, result in (each for step in (then, before) if step for each in _placed(step.messages)):
            sent[place].append(result.text)
        fresh = {result.call_id for result in before.results if result} if before else set()
        if late := {id(each) for message in now.new_messages for each in message.results if each.call_id not in fresh}:
            paired = (result for round_ in self._case.played.replayed.rounds for result in round_.results)
            fresh |= {result.call_id for result in paired if result and id(result) in late}
        for index, place, result in _placed(messages):
            is_first_sent = index >= now.first_new and result.call_id in fresh
            if is_first_sent or result.text in sent[place]:
                continue
            if all(surplus(result.text, text, self._masked) is None for text in sent[place]):
                return "an earlier tool result"
        return ""

    def _prompts(self, messages: Iterable[Message], roles: Sequence[str] = ("user", *INSTRUCTIONS)) -> Said:
        """Lists what the program and the user tell the model, pictures and files included."""
        said = []
        for message in messages:
            if message.role in roles and not (self._case.ignore_prompt and message.role in INSTRUCTIONS):
                parts = self._provider.beside_results(as_dict(message.raw))
                files = [as_text(part) for part in parts if "text" not in part]
                texts = (text for text in (message.text, *files) if text and text not in self._miscast)
                said += [(message.role, self._masked(text)) for text in texts]
        return said

    def _outline(self, messages: Iterable[Message]) -> Said:
        """Lists a history's prompts, answers and calls in order. Calls in a row may come in any order."""
        outline: Said = []
        calls: Said = []
        for message in messages:
            turns = [("prompt", role) for role, _ in self._prompts([message])]
            text = message.text.strip() if message.role == "assistant" else ""
            if text and text not in self._beside_calls and message.text not in self._miscast:
                turns = [("assistant", self._masked(text))]
            if turns:
                outline, calls = [*outline, *self._in_order(calls), *turns], []
            for call in message.calls:  # an invalid one may be sent back repaired
                is_free = call.id in self._invalid_calls
                calls.append(("call", "" if is_free else f"{call.name} {self._arguments(call.arguments)}"))
        return outline + self._in_order(calls)

    def _in_order(self, calls: Said) -> Said:
        """Where the calls came doubled, a program may leave the copies out."""
        return sorted(set(calls) if self._case.has_doubled_calls else calls)


def _offer(round_: Round) -> Json:
    """Gives what a request in a thread may leave to the server, under the names that ignore rules know."""
    return {"system": round_.system, "tools": [tool.raw for tool in round_.tools]}


def _names(now: Round, before: Round) -> bool:
    return server_ids(now.exchange.api, now.request.get)[0] == before.reply.id != ""


def _placed(messages: Iterable[Message]) -> Iterator[tuple[int, Place, ToolResult]]:
    """Yields each result with the index of its message and its place."""
    seen = Counter[str | None]()
    for index, message in enumerate(messages):
        for result in message.results:
            seen[result.call_id] += 1
            yield index, (result.call_id, seen[result.call_id]), result


def _unless_default(key: str, round_: Round) -> Json:
    return None if (value := round_.request.get(key)) in _DEFAULTS.get(key, ()) else value


def _is_a_loss(difference: Difference) -> bool:
    is_wording = difference.steps[-1] in ("description", "title") and isinstance(difference.before, str)
    return difference.before is not None and not is_wording


def _echoes(messages: Iterable[Message]) -> set[str]:
    """Gives what a history repeats of the model's replies besides their calls: text, reasoning and other items."""
    echoes = set()
    for message in (each for each in messages if each.role in ("assistant", "")):
        raw = as_dict(message.raw)
        signatures = (as_text(call.get("extra_content")) for call in as_dicts(raw.get("tool_calls")))
        item = "" if message.role or message.calls or message.results else as_text([raw.get("type"), raw.get("id")])
        echoes |= {message.text.strip() if message.calls else "", message.reasoning, message.summary, item, *signatures}
    return echoes - {""}
