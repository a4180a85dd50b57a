"""Tells a failure that the sandbox caused from one of the program's own, which alone may count against it."""

import os
import re
from dataclasses import replace

from calltape.replay.process.job import Event
from calltape.replay.process.supervisor import ReplayRun
from calltape.tracer.hints import hint
from calltape.tracer.model import Conversation, Failure
from calltape.tracer.reader.conversation import read

# A driver's exception has no errno, and so it is known by the words of libc or SQLite.
_OF_A_FILE = re.compile(
    r"(?:Read-only file system|Permission denied|Value too large for defined data type)(?:: '(?P<path>/[^']*)')?"
    r"|readonly database|unable to open database file"
)
_OF_THE_NETWORK = re.compile(r"Network is unreachable|Connection refused|name resolution|[Cc]an't connect|on socket")


def explained(played: ReplayRun, recorded: Conversation) -> ReplayRun:
    """Marks the replay as blocked, if the program or an allowed tool failed on what the sandbox refuses."""
    known = {words for error in _errors(recorded) for words in _telling(error.message)}  # the tape raises those again
    for error in _errors(played.replayed) if played.sandbox else ():
        is_new = not known.issuperset(_telling(error.message))
        if is_new and (place := _place_refused(error.message, "network open" in played.sandbox)):
            said = " ".join(error.message.split())[:200]
            reason = f"Your code fails on what the sandbox refuses, with {error.type}: {said}. " + hint(
                "allow_io", place
            )
            recording = played.replayed.recording
            scope = replace(recording.scope, error=None, ended_at=None, returned=False, left=False, caught={})
            stop = Event("stop", ending="blocked", reason=reason)
            return replace(played, replayed=read(replace(recording, scope=scope)), stop=stop)
    return played


def _errors(conversation: Conversation) -> list[Failure]:
    return [error for error in (conversation.scope.error, *(run.error for run in conversation.recording.runs)) if error]


def _telling(message: str) -> list[str]:
    return [found[0] for pattern in (_OF_A_FILE, _OF_THE_NETWORK) for found in pattern.finditer(message)]


def _place_refused(message: str, network: bool) -> str:
    """What to allow: the nearest path that exists, or else a stand-in for the name. Empty for any other failure."""
    refusal = _OF_A_FILE.search(message)
    if refusal and (path := refusal["path"]):
        while not os.path.lexists(path):
            path = os.path.dirname(path)  # noqa: PTH120
        return path
    if not network and (_OF_THE_NETWORK.search(message) or (refusal and "connect" in message)):
        return "HOST:PORT"
    return "FOLDER/" if refusal else ""
