"""Proves that what is sent for a call that ran is that run's own result: whole, and with nothing new beside it."""

from collections import Counter

from calltape.replay.plan.placeholder_values import UNTYPED
from calltape.replay.verdict.evidence import NEEDS_A_MODEL, Call, Evidence, Objection
from calltape.replay.verdict.failure_reports import reports_failure
from calltape.replay.verdict.notation import Words, gaps_between, leaves_of, spaced, surplus, words_of
from calltape.tracer.hints import hint
from calltape.tracer.model import ToolResult, ToolRun

_LONGEST_LABEL = 2  # words that an envelope may add in one place; a Chinese character is half a word


def objection_to(case: Evidence, call: Call, run: ToolRun, result: ToolResult) -> Objection | None:
    mask, before, origin = case.exact.masked, call.then.result, case.origin(run)
    is_recorded = origin != "placeholder" and call.now.outcome == call.then.outcome
    forms = (surplus(result.text, form, mask) for form in (run.output, *case.played.runs[run.id].spellings))
    extra = next((found for found in forms if found is not None), None)
    if extra is None and is_recorded and before and before.text:
        extra = [] if leaves_of(result.text, mask) == leaves_of(before.text, mask) else None
    elif extra is None and not is_recorded:
        extra = _surplus_in_usual_form(case, run, result.text)
    if extra is None and _holds_another(case, call, run, result.text):
        return Objection("results", f"Your code answers {call} with the result of another.", case.blame(call), call)
    if extra is None and before and any(finding.cause == "fills_context" for finding in call.findings):
        shorter = f"Your code now sends {len(result.text):,} characters for {call}, in place of {len(before.text):,}."
        return Objection("results", shorter + NEEDS_A_MODEL, call=call)
    if extra is None:
        what = "the placeholder for its result" if origin == "placeholder" else "what the tool returned"
        return Objection("results", f"Your code's answer to {call} does not hold all of {what}.", call=call)
    if result.text == run.output and result.text.startswith(UNTYPED):
        why = f"Your code sends the result of {call} as it is, and nothing shows that {run.name} returns text. "
        return Objection("results", why + "Annotate its return type. " + hint("allow", run.name), call=call)
    if reports_failure(result) and not _has_failed(call, is_recorded):
        return Objection("results", f"Your code answers {call} with an error, although the tool ran.", call=call)
    if before and not is_recorded and not call.findings:
        now_gives = f"{run.name} now returns {call.now.outcome[:200]} for {call}."
        return Objection("changes", now_gives + NEEDS_A_MODEL, call=call)
    says_more = before and is_recorded and _has_other_extras(case, call, result.text, before.text)
    if says_more or (any(extra) and _holds_another(case, call, run, "".join(map(spaced, extra)))):
        message = f"What your code sends along with the result of {call} has changed."
        return Objection("changes", message + NEEDS_A_MODEL, call=call)
    return None


def _surplus_in_usual_form(case: Evidence, run: ToolRun, text: str) -> list[Words] | None:
    """A program may send only some fields of a result. It must then send the same fields of a new one."""
    modelled_on = case.played.runs[run.id].recorded
    model = next((call for call in case.calls if call.then.run and call.then.run.id == modelled_on), None)
    if not (model and model.then.run and model.then.result):
        return None
    mask = case.exact.masked
    old, new = leaves_of(model.then.run.output, mask), leaves_of(run.output, mask)
    sent, asked = (spaced(words_of(mask(each))) for each in (model.then.result.text, model.asked.arguments))
    counts = Counter(old.values())
    telling = {path: spaced(words) for path, words in old.items() if counts[words] == 1 and spaced(words) not in asked}
    shown = sorted((path for path in telling if telling[path] in sent), key=lambda path: sent.find(telling[path]))
    if len(text) == len(model.then.result.text):  # both are cut off at one length, and the new one has other widths
        shown = shown[: len(shown) // 3 + 1]
    if all(new.get(path) == old[path] for path in shown):
        return [] if text == model.then.result.text else None
    return gaps_between((new.get(path, ("",)) for path in shown), words_of(mask(text)))


def _holds_another(case: Evidence, call: Call, run: ToolRun, text: str) -> bool:
    others = (other.output for each in call.reply for other in each.now.successes if other.output != run.output)
    return any(other and surplus(text, other, case.exact.masked) is not None for other in others)


def _has_failed(call: Call, is_recorded: bool) -> bool:
    """Whether the tool's own value tells of a failure, or did in the words that the program gave it."""
    sent = [call.then.result] if is_recorded and call.then.result else []
    return any(map(reports_failure, [ToolResult(None, call.now.outcome), *sent]))


def _has_other_extras(case: Evidence, call: Call, text: str, recorded: str) -> bool:
    """An envelope may bring or drop a flag or a label. A sentence, or another value, tells the model something new."""
    mask, value = case.ignore.masked, call.now.run and call.now.run.output
    old, new = (surplus(each, value, mask) or [] for each in (recorded, text))
    asked = words_of(f"{call.asked.name} {call.asked.arguments}")
    added = [*filter(None, (set(words).difference(asked, *old) for words in new))]
    lost = [*filter(None, (set(words).difference(asked, *new) for words in old))]
    lengths = (sum(1 if word.isascii() else 0.5 for word in words if word.isalpha()) for words in added + lost)
    return bool(added and lost) or max(lengths, default=0) > _LONGEST_LABEL
