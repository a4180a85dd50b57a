"""One round at a time: what the model saw, what of that was new, and what came of it. It runs no code."""

from collections.abc import Iterator

import htpy as h
from htpy import Node

from calltape.dashboard.panels import chat_layout, diffs, findings, raw, transcript
from calltape.dashboard.panels.chat_layout import Called, Placed, Said
from calltape.dashboard.ui import markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.json_diff import NOTHING, differences
from calltape.replay.live.request_edits import opening_length, system_prompt
from calltape.tracer.model import Conversation, Finding, Json, Message, Round
from calltape.tracer.providers import PROVIDERS
from calltape.tracer.reader.lineage import is_held
from calltape.tracer.reports.presentation import counted

_REACH = 75  # rounds that are linked to on either side
_MOST = 300  # messages or tools
_MOST_CHANGES = 10


def draw(workspace: Workspace, conversation: Conversation) -> None:
    rounds, left = chat_layout.place(conversation)
    number = query_params.number("round", 1, len(rounds))
    placed, step = rounds[number - 1], conversation.steps[number - 1]
    earlier = step.resends or step.follows
    before = conversation.steps[earlier - 1] if earlier else None
    # A result's fault is the next request's, and is shown in that round.
    own = [finding for finding in conversation.findings if finding.round == number]
    of_request = [f for f in own if f.message_index is not None and 0 <= f.message_index < len(step.messages)]
    parts: list[Called | Placed] = [*placed.calls, placed]
    for part in parts:
        part.findings = [finding for finding in part.findings if finding in own and finding not in of_request]
    link = h.a(href=query_params.here(raw=number), data_stay=True)["Raw request and reply"]
    markup.show(
        _stepper(conversation, number),
        h.div(".halves.sides")[
            h.section(".stack")[markup.heading("What the model saw", link), _seen(step, before, of_request)],
            h.section(".stack")[
                markup.heading("What came of it", transcript.about(step)),
                _outcome(conversation, placed, left if number == len(rounds) else []),
            ],
        ],
    )
    raw.offer(conversation)


def _stepper(conversation: Conversation, number: int) -> Node:
    rounds, last = len(conversation.rounds), len(conversation.steps)
    faulty = {finding.round for finding in conversation.findings if not finding.muted}

    def link(n: int) -> Node:
        kinds = {"button": True, "primary": n == number, "bad": n in faulty}
        words = [str(n) if n <= rounds else "end", " !" * (n in faulty)]
        return h.a(class_=kinds, href=query_params.here(round=n), data_stay=True, aria_current=n == number and "step")[
            words
        ]

    back, forth = query_params.neighbours("round", number, last)
    place = f"Round {number:,} of {rounds:,}" if number <= rounds else "After the last reply"
    near = range(max(1, number - _REACH), min(last, number + _REACH) + 1)
    return h.div(".stepper")[
        markup.pager(place, back, forth, stay=True), h.nav(".steps", aria_label="Rounds")[map(link, near)]
    ]


def _seen(step: Round, before: Round | None, faults: list[Finding]) -> Iterator[Node]:
    def shown(indices: range) -> Iterator[Node]:
        for index in indices:
            about, message = [f for f in faults if f.message_index == index], step.messages[index]
            if about or index in indices[-_MOST:]:
                yield transcript.said_of(Said(index, message, list(message.results), about), findings.card)
            elif index == indices[0]:
                yield markup.note("The earliest messages are in the raw view.")

    tools = [
        (h.dt[h.code[markup.line(tool.name, 40)]], h.dd[markup.line(tool.description, 600)])
        for tool in step.tools[:_MOST]
    ]
    offered = f"{counted(len(step.tools), 'tool')} offered"
    yield _fold(offered, h.dl(".facts")[tools]) if tools else markup.note("No tool was offered.")
    prompt = transcript.message(Message("system", step.system)) if step.system else None
    has_new_prompt = before is None or _prompt(step, before) != _prompt(before, step)
    if not has_new_prompt:
        yield prompt
    if is_held(step):
        yield markup.note("The server holds the earlier history, so the request carries only what is new.")
    old = len(step.messages) if step.resends else step.first_new
    renewed = min(old, opening_length(step.exchange.api, step.request)) if has_new_prompt else 0
    if seen := range(renewed, old):
        opened = len(seen) < 4 or any(finding.message_index in seen for finding in faults)
        yield _fold(f"{counted(len(seen), 'message')} that it had seen before", shown(seen), opened=opened)
    changes = (
        [*differences(_settings(before, step), _settings(step, before), NOTHING)][:_MOST_CHANGES] if before else []
    )
    is_repeat = step.resends and not changes
    yield h.div(".new.stack")[
        h.h3[f"Nothing new: round {step.resends} is sent again" if is_repeat else "New in this round"],
        prompt if has_new_prompt else None,
        shown(range(renewed)),
        diffs.of_requests(changes) if changes else None,
        shown(range(old, len(step.messages))),
    ]


def _prompt(step: Round, other: Round) -> str:
    """The system prompt, as far as both requests can carry one: a history that the server holds is in neither."""
    return step.system if is_held(step) or is_held(other) else system_prompt(step)


def _settings(step: Round, other: Round) -> dict[str, Json]:
    """The request, without the messages that the other had not sent too."""
    history = PROVIDERS[step.exchange.api].HISTORY
    later = max(step, other, key=lambda each: each.number)
    old = step.messages if step is not later or step.resends else step.messages[: step.first_new]
    kept = {key: value for key, value in step.request.items() if key not in (history, "previous_response_id")}
    return kept if is_held(later) else kept | {history: [message.raw for message in old]}


def _fold(summary: str, body: Node, *, opened: bool = False) -> Node:
    return h.details(".fold", open=opened)[h.summary[summary], h.div(".stack")[body]]


def _outcome(conversation: Conversation, placed: Placed, left: list[Finding]) -> Node:
    error = placed.round is conversation.steps[-1] and conversation.scope.error
    return [
        markup.note("The log ends before a reply.") if placed.round is conversation.tail else None,
        transcript.reply_of(placed, findings.card),
        transcript.failure("The loop raised", error) if error else None,
        map(findings.card, left),
    ]
