"""Gives each HTTP call that is made outside any scope or web request to the conversations that need it.

What a program fetches before its first scope or web request is its start-up, such as an index, and goes to every
conversation. Any other call waits for the next model request of the thread or task that made it.
"""

import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from calltape.tracer.config.record_settings import HTTP_CALLS_LIMIT, HTTP_SIZE_LIMIT
from calltape.tracer.model import HttpCall

TOO_MUCH = f"it passed the limit of {HTTP_SIZE_LIMIT // 2**20} MiB or {HTTP_CALLS_LIMIT:,} calls"


def within_limit(kept: list[HttpCall], added: Iterable[HttpCall]) -> list[HttpCall]:
    """Gives a new list with the calls that fit. The first that does not is noted without its bodies, and ends it."""
    if kept and kept[-1].lost == TOO_MUCH:
        return kept
    calls, size = kept[:], sum(map(_size, kept))
    for call in added:
        size += _size(call)
        if size > HTTP_SIZE_LIMIT or len(calls) >= HTTP_CALLS_LIMIT or call.lost == TOO_MUCH:
            return [*calls, HttpCall(call.method, call.url, lost=TOO_MUCH)]
        calls.append(call)
    return calls


def _size(call: HttpCall) -> int:
    return len(call.body) + len(call.response)


def caller() -> Any:
    """Gives the running task, or else the thread."""
    asyncio = sys.modules.get("asyncio")
    task = asyncio and asyncio._get_running_loop() and asyncio.current_task()
    return task or threading.current_thread()


@dataclass
class HttpLog:
    """Not safe across threads."""

    startup: list[HttpCall] = field(default_factory=list)  # replaced when it grows, since conversations share it
    waiting: list[tuple[Any, HttpCall]] = field(default_factory=list)  # each after its caller
    _is_serving: bool = False
    _has_asked: bool = False
    _size: int = 0

    def add_to_startup(self, calls: Iterable[HttpCall]) -> None:
        self.startup = within_limit(self.startup, calls)

    def wait(self, made_by: Any, call: HttpCall) -> None:
        """Holds a call. At start-up the earliest ones are kept, and afterwards the latest."""
        is_under_way = self._is_serving or self._has_asked
        while self.waiting and (self._size > HTTP_SIZE_LIMIT or len(self.waiting) > HTTP_CALLS_LIMIT):
            if not is_under_way:
                return
            self._size -= _size(self.waiting.pop(0)[1])
        self.waiting.append((made_by, call))
        self._size += _size(call)

    def end_startup(self) -> None:
        if not self._is_serving:
            self._is_serving = True
            self.add_to_startup(call for _, call in self.waiting)
            self.waiting, self._size = [], 0

    def take(self) -> list[HttpCall]:
        """Takes the calls of this thread or task, and those of helpers: another that goes on may serve another user."""
        me = caller()
        takes_all = me is threading.main_thread() or not (self._has_asked or self._is_serving)
        self._has_asked, taken, left = True, [], []
        for made_by, call in self.waiting:
            is_over = not made_by.is_alive() if isinstance(made_by, threading.Thread) else made_by.done()
            if takes_all or made_by is me or is_over:
                taken.append(call)
            else:
                left.append((made_by, call))
        self.waiting, self._size = left, self._size - sum(map(_size, taken))
        return taken
