"""Plays the clients of one session: what it sends for each recorded request, and what it makes of the response."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from calltape.replay.child.player import Player
from calltape.replay.process.job import Job
from calltape.tracer.capture.inbound import sessions
from calltape.tracer.hints import hint
from calltape.tracer.model import WebRequest

_CSRF = re.compile("[cx]srf", re.I)
_CSRF_FIELD = re.compile(r"(csrfmiddlewaretoken(?:=|\"\r\n\r\n))[^&\r]*")
_CSRF_TOKEN = "calltape" * 4  # a check that compares a cookie with a header or a field takes any of this length
_REFUSALS = (301, 302, 303, 307, 401, 403)  # a redirect is mostly to a login page


@dataclass
class Outcome:
    """What the app did with a request. The transport fills it in."""

    status: int = 0
    response: sessions.ResponseEnds = field(default_factory=sessions.ResponseEnds)
    error: Exception | None = None


class Client:
    def __init__(self, job: Job, player: Player) -> None:
        self._player, self._renames = player, job.new_session
        self._given = {name.lower(): value for name, value in job.headers.items()}
        self._own = player.track.conversation.scope.web_requests
        self._cookies: dict[str, str] = {}
        self._today: dict[str, str] = {}  # by an id or a tag that a recorded response gave out, the one given now
        self._new_ids: dict[str, str] = {}
        self.has_sent = False

    @property
    def is_waiting(self) -> bool:
        """Whether a conversation of the latest request has rounds left, which background work may yet ask for."""
        return not self._player.stopped and any(track.last and not track.is_over for track in self._player.expected)

    def requests(self) -> Iterator[tuple[WebRequest, Outcome]]:
        """Yields each request in its recorded order, with the outcome to fill in before the next is asked for."""
        player, self.has_sent = self._player, True
        player.importing = False  # a module may start its server as it is imported
        tracks = sorted(player.tracks, key=lambda track: track.conversation.scope.started_at or 0)
        known = {request.id: request for track in tracks for request in track.conversation.scope.web_requests}
        for request in sorted(known.values(), key=lambda request: request.started_at or 0):
            if player.stopped or (request.started_at or 0) > (self._own[-1].started_at or 0):
                return
            if request.lost:
                why = f"The request {_named(request)} cannot be sent again, as {request.lost}. "
                player.stop("blocked", why + hint("entry"))
            player.expected = [t for t in tracks if request.id in {r.id for r in t.conversation.scope.web_requests}]
            yield self._as_sent(request), (outcome := Outcome())
            self._remember(request, outcome.response)
            if request.id == self._own[-1].id and not player.stopped:
                self._check(request, outcome)

    def _as_sent(self, request: WebRequest) -> WebRequest:
        """Gives the request with today's ids, and with a stand-in for each withheld value that is no credential."""
        request = sessions.renamed(request, self._new_id) if self._renames else request
        url, body = request.url, _CSRF_FIELD.sub(rf"\1{_CSRF_TOKEN}", request.body)
        for then, now in self._today.items():
            url, body = url.replace(then, now), body.replace(then, now)
        named = {
            name: self._today.get(tag, tag) for name, tag in request.withheld.items() if sessions.names_a_sender(name)
        }
        named |= self._cookies | {name: _CSRF_TOKEN for name in request.withheld if _CSRF.search(name)}
        named |= {n: v for n, v in sessions.cookies_in(self._given.get("cookie", "")).items() if not _CSRF.search(n)}
        headers = {"host": "localhost", **request.headers}
        if request.scheme == "https":  # there Django's check for forgery wants one
            headers["referer"] = f"https://{headers['host']}/"
        headers |= {name: value for name, value in named.items() if not sessions.cookie_name(name)} | self._given
        if cookies := [f"{own}={value}" for name, value in named.items() if (own := sessions.cookie_name(name))]:
            headers["cookie"] = "; ".join(cookies)
        return replace(request, url=url, body=self._player.redactor.text_with_numbers(body), headers=headers)

    def _new_id(self, then: str) -> str:
        """Makes an id of the same form, for a session that the app has never seen."""
        if then in self._today:
            return then
        fresh = uuid.uuid4()
        like_it = str(10**8 + fresh.int % 10**9) if then.isdigit() else str(fresh) if len(then) == 36 else fresh.hex
        return self._new_ids.setdefault(then, like_it)

    def _remember(self, request: WebRequest, response: sessions.ResponseEnds) -> None:
        in_headers = response.in_headers()
        self._cookies |= {name: value for name, value in in_headers.items() if sessions.cookie_name(name)}
        for name, now in (response.ids() | in_headers).items():
            for then in filter(None, map(request.issued.get, (name, sessions.tag_name(name)))):
                self._today[then] = now

    def _check(self, request: WebRequest, outcome: Outcome) -> None:
        """Stops the replay where the app has failed outside the conversation, which no proof would see."""
        player, status = self._player, outcome.status
        how = f"raises {type(outcome.error).__name__} on" if outcome.error else f"answers {status} to"
        if not player.started and not player.expected[0].last and (outcome.error or status >= 300):
            needed = [name for name in request.withheld if not _CSRF.search(name)]
            names = ["Cookie" if sessions.cookie_name(name) else name.title() for name in needed]
            is_refused = status in _REFUSALS or (status < 500 and names)
            advice = hint("header", next(iter(names), "Authorization")) if is_refused and not outcome.error else ""
            said = "" if outcome.error else f": {outcome.response.start[:120].decode('utf-8', 'replace')!r}"
            player.fail(f"Your app {how} {_named(request)} before it asks the model{said}. " + advice)
        elif (outcome.error or status == 500 or (request.status or 0) < 400 <= status) and not player.has_crashed:
            player.fail(f"Your app {how} {_named(request)}.")


def _named(request: WebRequest) -> str:
    return f"{request.method} {request.url.partition('?')[0][:100]}"
