"""One conversation, read like a chat. It opens at its first finding, or at a hit of the search that led to it."""

from collections.abc import Iterator, Sequence

import htpy as h
from htpy import Node

from calltape.dashboard.panels import chat_layout, findings, header, hits, raw, timing, traffic, transcript
from calltape.dashboard.panels.chat_layout import Placed
from calltape.dashboard.ui import auto_refresh, js_bridge, markup, query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.model import Conversation, Finding
from calltape.tracer.reports.presentation import counted
from calltape.tracer.search import hits as search
from calltape.tracer.store import loader, mute_list
from calltape.tracer.store.rollup_rows import problem_of
from calltape.tracer.symptoms import catalogue

PAGE = 200  # rounds
_LISTED, _LISTED_ROUNDS = 20, 10  # kinds of finding beside the transcript, and rounds of each
_HITS = 100
_SURVIVABLE = catalogue.having("survivable")


def draw(workspace: Workspace) -> None:
    conversation_id = loader.resolve(workspace.store, query_params.value("id"))
    _act(workspace, conversation_id)
    auto_refresh.follow(workspace, conversation_id)
    conversation = workspace.diagnoser.conversation(conversation_id)
    header.draw(workspace, conversation)
    markup.show(_View(conversation, mute_list.read(workspace.store, []), workspace.may_run).whole())
    raw.offer(conversation)


def _act(workspace: Workspace, conversation_id: str) -> None:
    """Mutes or unmutes the finding whose button was pressed."""
    store = workspace.store
    match js_bridge.pressed("finding", conversation_id):
        case [verb, key, *page]:
            mute_list.set_finding(store, conversation_id, key, muted=verb == "mute")
        case _:
            return
    if verb == "unmute-problem":
        mutes = mute_list.read(store, [])
        pressed = (each for each in workspace.diagnoser.conversation(conversation_id).findings if each.key == key)
        for problem in {problem for finding in pressed for problem in mutes.holding(finding)}:
            mute_list.set_problem(store, *problem, muted=False)
    workspace.diagnoser.refresh_these([conversation_id])
    if page and not query_params.value("page"):  # or the page would follow the first finding, which has just changed
        query_params.change(page=page[0])


def _is_asked_for(finding: Finding) -> bool:
    own = dict(zip(("symptom", "tool", "cause"), problem_of(finding), strict=True), finding=finding.key)
    return all(query_params.value(name) in ("", value) for name, value in own.items())


class _View:
    def __init__(self, conversation: Conversation, mutes: mute_list.Mutes, may_run: bool) -> None:
        self._conversation, self._mutes, self._may_run = conversation, mutes, may_run
        self._by_key = {finding.key: finding for finding in conversation.findings}
        self._rounds, self._left = chat_layout.place(conversation)
        self._pages = self._page_of(len(self._rounds))
        # In the order of reading. A result's fault stands with its call, a round before the one that sent it.
        placed = [(f, self._page_of(each.round.number)) for each in self._rounds for f in each.all_findings]
        placed += [(finding, self._pages) for finding in self._left]
        self._page_by_key = {finding.key: page for finding, page in placed}
        self._heard = [finding for finding, _ in placed if not finding.muted]
        self._muted = [finding for finding, _ in placed if finding.muted]
        asked_for = filter(_is_asked_for, self._muted if query_params.value("muted") else self._heard)
        self._first = next(asked_for, self._heard[0] if self._heard else None)
        page = self._page_by_key[self._first.key] if self._first else 1
        self._hits = search.hits(conversation, text, _HITS) if (text := query_params.value("q")) else []
        in_rounds = [hit for hit in self._hits if hit.round]
        clicked = (hit for hit in in_rounds if str(hit.round) == query_params.value("round"))
        self._opening_hit = next(clicked, in_rounds[0] if in_rounds else None)
        if self._opening_hit:
            self._first, page = None, self._page_of(self._opening_hit.round)
        self._page = query_params.number("page", page, self._pages)

    def whole(self) -> Node:
        conversation, scope = self._conversation, self._conversation.scope
        rounds, left = self._rounds, self._left
        shown = slice((self._page - 1) * PAGE, self._page * PAGE)
        raised = transcript.failure("The loop raised", scope.error) if scope.error else None
        return h.div(".beside")[
            h.div(".stack")[
                scope.incomplete
                and markup.notice(f"Messages may be missing. {markup.line(scope.incomplete, 300)}", tone="warn"),
                traffic.web_requests(scope) if self._page == 1 else None,
                traffic.http_calls(scope) if self._page == 1 else None,
                None if rounds else markup.notice("No request to a model was recorded."),
                self._pager(),
                map(self._group, chat_layout.folds(conversation, rounds[shown])),
                [raised, map(self._card, left)] if self._page == self._pages else None,
                self._pager(),
            ],
            h.div(".rail.stack")[
                h.div(".contents.stack")[self._matches(), self._index()],
                timing.waterfall(conversation.rounds[shown]),
                timing.tokens(conversation, shown),
            ],
        ]

    def _group(self, group: Sequence[Placed]) -> Node:
        if len(group) == 1:
            return self._round(group[0])
        names = markup.line(", ".join(dict.fromkeys(called.call.name for placed in group for called in placed.calls)))
        span = f"Rounds {group[0].round.number} to {group[-1].round.number}"
        summary = h.summary[h.b[span], f" repeat calls to {names}, with nothing new"]
        return h.details(".fold")[summary, h.div(".stack")[map(self._round, group)]]

    def _round(self, placed: Placed) -> Node:
        step, conversation = placed.round, self._conversation
        links = markup.dotted(
            h.a(href=query_params.to("replay", id=conversation.id, round=step.number))["What the model saw"],
            h.a(href=query_params.here(raw=step.number), data_stay=True)["Raw"],
        )
        found = [hits.line(hit, opens=hit is self._opening_hit) for hit in self._hits if hit.round == step.number]
        return transcript.round_of(placed, self._card, links, tail=step is conversation.tail, hits=found)

    def _matches(self) -> Node:
        if not self._hits:
            return None
        lines = (
            h.li[hits.line(hit, self._link_to(self._page_of(hit.round), f"round-{hit.round or 1}"))]
            for hit in self._hits[:_LISTED_ROUNDS]
        )
        return markup.card("Matches", markup.line(query_params.value("q"), 40), h.ul(".lines")[lines])

    def _card(self, finding: Finding) -> Node:
        cause = self._by_key.get(finding.caused_by or "")
        said_before = bool(cause and not cause.muted and (cause.side, cause.remedy) == (finding.side, finding.remedy))
        buttons = [*self._ways_on(finding)] if self._may_run and not (finding.muted or said_before) else []
        buttons.append(self._mute_button(finding))
        caused: Node = ["caused by ", h.a(href=self._link(cause))[cause.symptom]] if cause else None
        return findings.card(finding, cause=caused, buttons=buttons, opens=finding is self._first, brief=said_before)

    def _mute_button(self, finding: Finding) -> Node:
        label, verb = ("Unmute", "unmute") if finding.muted else ("Mute", "mute")
        if covering := sorted(self._mutes.holding(finding)):
            label, verb = "Unmute in all conversations", "unmute-problem"
        page = [str(self._page)] * (self._pages > 1)
        button = markup.action(label, "finding", self._conversation.id, verb, finding.key, *page)
        named = ", ".join(markup.line(" / ".join(filter(None, problem))) for problem in covering)
        return [button, named and h.span(".note")["muted as the problem ", h.a(href="/muted")[named]]]

    def _ways_on(self, finding: Finding) -> Iterator[Node]:
        """Offers a fork for the model's fault, and a replay for one that the user's code has or could handle."""
        conversation = self._conversation
        in_your_code = finding.side == "host" and finding.symptom != "tool_error"  # a replay serves that from the tape
        if finding.side != "provider" and not in_your_code:
            fork = query_params.to("replay", id=conversation.id, view="fork", round=finding.round, tool=finding.tool)
            yield h.a(".button.primary", href=fork)["Try a change from here"]
        if in_your_code or (conversation.scope.entry and finding.symptom in _SURVIVABLE):
            page = query_params.to("replay", id=conversation.id, view="code")
            yield markup.action("Replay against current code", "replay", conversation.id, primary=in_your_code, to=page)

    def _index(self) -> Node:
        muted = bool(self._muted) and h.a(href=self._link(self._muted[0]))[f"{len(self._muted):,} muted"]
        if not self._heard:
            if self._conversation.scope.incomplete and not muted:
                return markup.notice("No finding in what was recorded.")
            return markup.notice("No finding", muted and ["; ", muted], ".", tone="good")
        kinds: dict[tuple[str, str], list[Finding]] = {}
        for finding in self._heard:
            kinds.setdefault((finding.symptom, finding.tool), []).append(finding)
        lines = map(self._index_line, list(kinds.values())[:_LISTED])
        more = len(kinds) > _LISTED and h.li(".note")[f"and {len(kinds) - _LISTED:,} more kinds"]
        return markup.card(counted(len(self._heard), "finding"), muted, h.ul(".lines")[lines, more])

    def _index_line(self, alike: Sequence[Finding]) -> Node:
        first, by_round = alike[0], {finding.round: finding for finding in reversed(alike)}
        chip = findings.chip(first.symptom, any(finding.confidence == "certain" for finding in alike), len(alike))
        numbers = sorted(by_round)
        links = [[" ", h.a(href=self._link(by_round[number]))[str(number)]] for number in numbers[:_LISTED_ROUNDS]]
        return h.li[
            h.a(href=self._link(first))[chip, " ", h.code[markup.line(first.tool, 28)]],
            " ",
            h.span(".note.rounds")["rounds" if numbers[1:] else "round", links, " …" * (len(numbers) > len(links))],
        ]

    def _link(self, finding: Finding) -> str:
        return self._link_to(self._page_by_key[finding.key], findings.anchor(finding))

    def _link_to(self, page: int, anchor: str) -> str:
        return ("" if page == self._page else query_params.here(page=page)) + f"#{anchor}"

    def _pager(self) -> Node:
        page, rounds = self._page, len(self._conversation.steps)
        place = f"Rounds {(page - 1) * PAGE + 1:,} to {min(page * PAGE, rounds):,} of {rounds:,}"
        return self._pages > 1 and markup.pager(place, *query_params.neighbours("page", page, self._pages))

    @staticmethod
    def _page_of(number: int) -> int:
        return max(0, number - 1) // PAGE + 1
