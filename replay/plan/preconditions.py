"""Works out from a diagnosed conversation what must hold before each of its replies is served.

A reply that calls a tool makes the program run it. A function with the tool's name proves nothing, as the program
may use another; the proof is a recorded run that really passed through.
"""

import re
from collections.abc import Iterator

from calltape.replay.plan.rewritten_reply import rewritten
from calltape.replay.process.job import Precondition, Requirement
from calltape.tracer.hints import hint
from calltape.tracer.jsontext import as_dict, as_dicts
from calltape.tracer.model import Conversation, Finding, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.sent_outputs import is_acknowledgement, news_in, share_sent
from calltape.tracer.symptoms.analysis.failed_results import failure
from calltape.tracer.symptoms.rules.bad_result import NEVER_RAN
from calltape.tracer.symptoms.rules.no_answer import is_cured_by_asking_again

# How programs turn down a call that is known to be broken, where the words would prove no failure by themselves.
_NO_SUCH_TOOL = re.compile(
    r"unknown|no such|unsupported|not (?:found|exist|available|supported)|未知|不存在|找不到|未找到|不支持", re.I
)
_NO_JSON = re.compile(r"json|argument|invalid|malformed|参数|解析", re.I)
_DROPS_A_RESULT = ("host_crash", "ignored_call")
_PLACEHOLDER_ANSWER = "This is a placeholder for the answer."
_LONGEST_REFUSAL = 300  # characters
_STRICTNESS: list[Requirement] = ["made_up", "found", "named", "inferred"]


def preconditions_of(conversation: Conversation) -> list[Precondition]:
    proven = {run.name for run in conversation.recording.runs if run.capture != "inferred"} - _impostors(conversation)
    dispatched = {name for name, known in conversation.scope.functions.items() if as_dict(known).get("dispatched")}
    by_round: dict[int, list[Finding]] = {}
    for finding in conversation.findings:
        by_round.setdefault(finding.round, []).append(finding)
    proven |= dispatched  # by a framework, whose adapter sees every run
    found = [_precondition(round_, by_round.get(round_.number, []), proven) for round_ in conversation.steps]
    for round_, precondition in zip(conversation.steps, found, strict=True):
        was_dropped = any(each.symptom in _DROPS_A_RESULT for each in by_round.get(round_.follows or 0, []))
        is_only_a_turn = [message.role for message in round_.new_messages][-1:] == ["user"] and not round_.resends
        precondition.next_turn = was_dropped and is_only_a_turn and not round_.new_messages[-1].results
    if found and any(map(is_cured_by_asking_again, by_round.get(len(found), []))):
        found[-1].answer = rewritten(conversation.rounds[-1], [], _PLACEHOLDER_ANSWER).body
    return found


def _impostors(conversation: Conversation) -> set[str]:
    """Names the tools whose discovered function ran, while what was sent for it came from somewhere else."""
    at_fault = {(each.round, each.call_index) for each in conversation.findings if each.side == "host"}
    confirmed, contradicted = set[str](), set[str]()
    for round_ in conversation.rounds:
        sent = [result.text for result in round_.results if result]
        for index, (call, result) in enumerate(zip(round_.calls, round_.results, strict=True)):
            run = round_.run_of(index)
            if not (run and result) or run.capture != "discovered" or run.error or run.lossy or not run.finished:
                continue
            news = news_in(result.text, run.output, call.arguments)
            if share_sent(run.output, call.arguments, sent):
                confirmed.add(run.name)
            elif news and not (run.output is None and is_acknowledgement(news)):
                is_explained = (round_.number, index) in at_fault or failure(None, result)
                contradicted.update(() if is_explained else [run.name])
    return contradicted - confirmed


def _precondition(round_: Round, findings: list[Finding], proven: set[str]) -> Precondition:
    needs = dict(sorted(_needs(round_, findings, proven), key=lambda pair: _STRICTNESS.index(pair[1])))
    provoked = any(each.symptom == "api_error" and (each.side == "host" or each.caused_by) for each in findings)
    never_ran = [each.call_index for each in findings if each.cause in NEVER_RAN and each.call_index is not None]
    return Precondition(needs, refusal=provoked and (round_.exchange.status or 0) >= 400, never_ran=never_ran)


def _needs(round_: Round, findings: list[Finding], proven: set[str]) -> Iterator[tuple[str, Requirement]]:
    for index, call in enumerate(round_.calls):
        is_the_answer = (run := round_.run_of(index)) is not None and run.role == "result" and not run.error
        if call.kind != "provider" and not is_the_answer:
            faults = {each.symptom for each in findings if each.call_index == index and each.side != "host"}
            yield call.name, "found" if call.name in proven else _unproven(round_, index, faults)
    # A program may also act on a call that is written as text, stands in a later choice, or is quoted in a refusal.
    yield from ((finding.tool, "found") for finding in findings if finding.symptom == "leaked_call" and finding.tool)
    for choice in as_dicts(as_dict(round_.reply.body).get("choices"))[1:]:
        said = PROVIDERS[round_.exchange.api].message(choice.get("message"))
        yield from ((call.name, "found") for call in said.calls)
    if any(finding.cause == "call_rejected" for finding in findings):
        yield from ((tool.name, "found") for tool in round_.tools if tool.name in round_.exchange.body)


def _unproven(round_: Round, index: int, faults: set[str]) -> Requirement:
    """Gives the requirement for a tool that was never seen to run. Only a refusal shows that it was not run."""
    run, result = round_.run_of(index), round_.results[index]
    unknown = "unknown_tool" in faults
    if run is None:
        return "made_up" if unknown else "found"
    call, failed = round_.calls[index], failure(run, result)
    said = result.text if result and len(result.text) <= _LONGEST_REFUSAL else ""
    if unknown and (failed or _NO_SUCH_TOOL.search(said)):
        return "made_up"
    if "bad_json" in faults and (failed or _NO_JSON.search(said)):
        return "found"
    guarded = any(action.call_id == call.id or action.tool == call.name for action in round_.actions)
    return "named" if faults or guarded else "inferred"


def explanation(tool: str, need: Requirement, number: int) -> str:
    """Says why a reply is withheld, and what to do."""
    mark = f'Mark its function with @tracer.tool(name="{tool}")'
    if need == "inferred":
        why = f"whose function was not seen to run in the recording and give the result. {mark} and record again. "
    else:
        why = f"and calltape cannot tell which function runs it. {mark}. "
    return f"The reply of round {number} calls {tool}, {why}" + hint("allow", tool)
