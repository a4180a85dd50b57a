"""A web request while the program answers it. Its conversations are kept apart from those of every other request."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from calltape.tracer.model import Entry, HttpCall, WebRequest

if TYPE_CHECKING:
    from calltape.tracer.capture.session.live_conversation import LiveConversation


class Visit:
    def __init__(
        self,
        describe: Callable[[], list[WebRequest]],
        with_app: Callable[[Entry], Entry],
        credentials: Callable[[], list[str]],
        may_follow: Callable[[WebRequest], bool],
    ) -> None:
        """The functions are called only if the request leads to a conversation.

        `describe` gives the request, masked, after any that opened its session. `with_app` names the app in an entry.
        `credentials` gives those in its headers, in clear. `may_follow` is false of another sender's request.
        """
        self.describe, self.with_app = describe, with_app
        self.credentials, self._may_follow = credentials, may_follow
        self.conversations: list[LiveConversation] = []
        self.latest: LiveConversation | None = None  # that of its last model request
        self.http: list[HttpCall] = []  # the calls that it has made outside a scope
        self.session = ""  # the id that the request names, once it has been described
        self.is_over = self.has_crashed = False

    def may_continue(self, conversation: "LiveConversation") -> bool:
        """Tells whether a conversation may be this sender's. Two users' open calls can be the very same."""
        return conversation.visit is self or all(map(self._may_follow, conversation.scope.web_requests[-1:]))

    def note_request(self, conversation: "LiveConversation") -> None:
        """Gives a conversation the request as it is now known."""
        if conversation not in self.conversations:
            self.conversations.append(conversation)
        if conversation.recorded:
            known = {request.id: request for request in (*conversation.scope.web_requests, *self.describe())}
            conversation.scope.web_requests = list(known.values())
            conversation.scope.session = conversation.scope.session or self.session
