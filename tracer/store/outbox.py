"""The store as a traced process sees it: `put` journals a span at once, and a thread moves the journal on later.

Nothing here raises into the user's code or makes it wait on a database. SQLAlchemy is first imported by the thread.
Between deliveries there is no open connection, and a process that has stopped recording keeps no thread.
"""

import atexit
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from calltape.tracer.model import Scope
from calltape.tracer.providers.raw_request import Request
from calltape.tracer.store import journal
from calltape.tracer.store.encode import Packer, Part
from calltape.tracer.store.location import Location
from calltape.tracer.store.packet import Packet, loss_packet
from calltape.tracer.store.syncer import Syncer

if TYPE_CHECKING:
    from calltape.tracer.store.database import Store

logger = logging.getLogger("calltape")

# A delivery has a fixed cost, so few are made. Readers of a file take its journal in themselves, so they never wait.
_SERVER_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 3.0, 30.0
_LOCK_SECONDS = 5.0
_FLUSH_SECONDS = 60.0
_EXIT_SECONDS = 10.0
_FORK_SECONDS = 2.0
_REMEMBERED_CONVERSATIONS = 4096


class Outbox:
    """Safe across threads and forks. With `deliver=False` it only journals, and no database is ever opened."""

    def __init__(self, location: Location, mask: Callable[[bytes], bytes] = bytes, *, deliver: bool = True) -> None:
        self.location, self._mask, self._delivers = location, mask, deliver
        self._delay = _LONGEST_DELAY_SECONDS if location.path else _SERVER_DELAY_SECONDS
        self._warned: set[str] = set()
        self._closed = False
        self._start_afresh()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork, after_in_parent=self._in_parent, after_in_child=self._in_child
            )

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a finaliser or a signal handler may record in the middle of `put`
        self._delivering = threading.Lock()
        self._forker: int | None = None
        self._packer, self._journal = Packer(self._mask), journal.Journal(self.location.journal)
        self._in_file: set[str] = set()  # the conversations that the journal's present file has a packet of
        self._syncer = Syncer(self._sync)
        self._lost: Counter[str] = Counter()
        self._undelivered = False  # something was put since the last delivery
        self._intact = True  # nothing was lost since the last `flush`
        self._timer: threading.Timer | None = None
        self._store: Store | None = None

    def put(self, conversation_id: str, part: Part, request: Request | None = None) -> None:
        """Keeps a span's present state; a later one with the same id replaces it. See `Packer.pack`."""
        with self._lock:
            try:
                self._append(conversation_id, part, request)
            except Exception as error:
                self._packer.forget()
                reason = getattr(error, "strerror", None) or type(error).__name__
                self._warn("journal", f"cannot record to {self.location.journal}: {reason}")
                if getattr(part, "finished", True):
                    self._lost[f"a span could not be journalled: {reason}"] += 1
                    self._intact = False
            except BaseException:
                self._packer.forget()
                raise
            else:
                self._undelivered = True
                self._syncer.soon()
                if self._lost:
                    self._note_losses()
            if self._timer is None:
                self._schedule(self._delay)

    def _append(self, conversation_id: str, part: Part, request: Request | None) -> None:
        """Each file holds all that its rounds need, since the store that took the one before may have been replaced."""
        if not self._journal.append(self._packer.pack(conversation_id, part, request)):
            self._packer.forget()
            self._start_file(self._packer.pack(conversation_id, part, request))
        if conversation_id not in self._in_file:
            if len(self._in_file) > _REMEMBERED_CONVERSATIONS:
                self._in_file.clear()
            scope = None if isinstance(part, Scope) else self._packer.scope_of(conversation_id)
            if not scope or self._journal.append(scope):
                self._in_file.add(conversation_id)

    def _start_file(self, packet: Packet) -> None:
        self._notice_removal()
        self.location.prepare()
        self._in_file.clear()
        self._journal.start_file(packet)

    def _notice_removal(self) -> None:
        if self._undelivered and not self.location.journal.exists():
            self._undelivered = self._intact = False

    def _sync(self) -> None:
        try:
            journal.sync(self.location.journal, self._journal.name)
        except OSError as error:
            self._warn("sync", f"{self.location.journal} cannot be synced to disk: {error.strerror}")

    def lose(self, reason: str) -> None:
        """Counts something that could not be recorded, for the reports to show."""
        with self._lock:
            self._lost[reason] += 1
            self._note_losses()

    def _note_losses(self) -> None:
        try:
            for reason in list(self._lost):
                if not self._journal.append(note := loss_packet(os.urandom(8).hex(), reason, self._lost[reason])):
                    self._packer.forget()
                    self._start_file(note)
                del self._lost[reason]
                self._syncer.soon()
        except OSError:
            pass  # they stay counted until the disk takes them

    def flush(self) -> bool:
        """Whether all that was put since the last flush is now in the store."""
        delivered = self._deliver(_FLUSH_SECONDS)
        with self._lock:
            intact, self._intact = self._intact, True
        return delivered and intact

    def _deliver(self, timeout: float) -> bool:
        """Moves the journal into the store. What the store refused stays in the journal for another try."""
        with self._lock:
            self._note_losses()
            self._notice_removal()
            undelivered, self._undelivered = self._undelivered, False
        if not self._delivers or not self._delivering.acquire(timeout=timeout):
            return False
        try:
            if any(map(journal.files, self.location.journals)):
                self._take_in()
        except Exception as error:
            self._store, self._undelivered = None, self._undelivered or undelivered
            self._warn("store", f"recordings wait in {self.location.journal} until the store takes them: {error}")
            return False
        finally:
            self._delivering.release()
        return not self._lost

    def _take_in(self) -> None:
        from calltape.tracer.store import connect, database, writer

        self._store = self._store or database.Store(self.location, lock_timeout=_LOCK_SECONDS, pooled=False)
        connect.make_ready(self._store)  # every time: the store may have been replaced or upgraded meanwhile
        writer.take_in_journals(self._store)

    def leave_to_reader(self) -> None:
        """Stops delivering. Call it only where a command is about to take the journal in."""
        self._delivers = False

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            if self._closed:  # Python 3.14 still calls an exit handler that an earlier one has unregistered
                return
            self._closed = True
            if self._timer:
                self._timer.cancel()
        self._deliver(_EXIT_SECONDS)
        self._syncer.stop()
        if self._lost:
            logger.warning("calltape: %d spans could not be recorded.", self._lost.total())

    def _schedule(self, delay: float) -> None:
        if self._timer is None and self._delivers and not self._closed:
            self._timer = threading.Timer(delay, self._on_timer, [delay])
            self._timer.name, self._timer.daemon = "calltape-writer", True
            try:
                self._timer.start()
            except RuntimeError:  # the interpreter is closing, or has no thread to give
                self._timer = None

    def _on_timer(self, delay: float) -> None:
        delivered = self._deliver(_FLUSH_SECONDS)
        with self._lock:
            self._timer = None
            if not delivered:
                self._schedule(min(2 * delay, _LONGEST_DELAY_SECONDS))
            elif journal.files(self.location.journal):
                self._schedule(self._delay)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("calltape: %s", message)

    # A child must not inherit a half-done import or an open SQLite connection. So a fork waits for a delivery to end,
    # and a child that could not wait leaves its journal to others.

    def _before_fork(self) -> None:
        if self._delivering.acquire(timeout=_FORK_SECONDS):
            self._forker = threading.get_ident()

    def _in_parent(self) -> None:
        if self._forker == threading.get_ident():
            self._forker = None
            self._delivering.release()

    def _in_child(self) -> None:
        self._delivers = self._delivers and self._forker == threading.get_ident()
        self._start_afresh()
