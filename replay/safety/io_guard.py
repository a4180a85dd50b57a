"""Stops a replayed program that opens a connection or starts a program, in case a tool was not stood in for.

It is an audit hook, not a sandbox: files, open connections and native code pass it by.
"""

import os
import socket
import subprocess  # noqa: F401 (it takes its own fork_exec before that is replaced)
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

from calltape.replay.safety import audit_hook
from calltape.tracer.hints import hint

_SPAWN = "calltape.spawn"
# By event, the place of the argument that names what is reached.
_ADDRESSES = {"socket.connect": 1, "socket.sendto": 1, "socket.sendmsg": 1}
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_PROGRAMS = {"subprocess.Popen": 0, "os.system": 0, "os.exec": 0, "os.posix_spawn": 0, "os.spawn": 1, _SPAWN: 0}
_EVENTS = frozenset({*_ADDRESSES, *_LOOKUPS, *_PROGRAMS})
# These ask the system about itself: the SDKs do, for their headers, and so does Windows' `socketpair`.
_ASKERS = {"platform", "distro", "distro.distro", "ctypes.util", "uuid"}
# From Python 3.14 on, a mere `multiprocessing.Lock()` starts this helper, which runs none of the program's code.
_TRACKER = "multiprocessing.resource_tracker"
_OWN_NAMES = (None, "", "localhost", "0.0.0.0", "127.0.0.1", "::", "::1")  # looking one up leaves no machine
_FRAMES = 8


class IoGuard:
    """`permitted` holds hosts, `host:port`s, paths of sockets and names of programs."""

    def __init__(self, permitted: Iterable[str], is_open: Callable[[], bool], refuse: Callable[[str], object]) -> None:
        self._permitted, self._is_open, self._refuse = set(permitted), is_open, refuse

    def install(self) -> None:
        audit_hook.listen(_EVENTS, self._audit)
        if os.name == "posix":  # multiprocessing starts its workers without an audit event
            import _posixsubprocess

            fork_exec: Any = _posixsubprocess.fork_exec

            def audited(arguments: Any, *rest: Any) -> Any:
                sys.audit(_SPAWN, arguments[0])
                return fork_exec(arguments, *rest)

            vars(_posixsubprocess)["fork_exec"] = audited

    def permits_url(self, url: str) -> bool:
        parts = urlsplit(url)
        return self._permits(parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme))

    def _permits(self, host: object, port: object) -> bool:
        return not self._permitted.isdisjoint((host, f"{host}:{port}"))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_open() or _is_harmless():
            return
        if event in _PROGRAMS:
            program = Path(os.fsdecode(arguments[_PROGRAMS[event]] or "").strip().partition(" ")[0]).name
            if program not in self._permitted:
                self._refuse(f"Your code starts the program {program}. " + hint("allow_io", program))
        elif event in _LOOKUPS:
            self._look_up(_text(arguments[0]), arguments[1] if len(arguments) > 1 else None)
        elif (address := arguments[_ADDRESSES[event]]) is not None:
            host, port = address[:2] if isinstance(address, tuple) else (address, None)
            if not self._permits(host := _text(host), port):
                self._refuse_address(host, port)

    def _look_up(self, host: str | None, port: object) -> None:
        if self._permits(host, port):
            if (mark := f"resolved {host}:{port}") not in self._permitted:  # the connection will name only an address
                self._permitted.add(mark)
                found = socket.getaddrinfo(host, port if isinstance(port, int | str) else None)
                self._permitted.update(f"{address[0]!s}:{address[1]!s}" for *_, address in found)
        elif host not in _OWN_NAMES and host != socket.gethostname():
            self._refuse_address(host, port)

    def _refuse_address(self, host: str | None, port: object) -> None:
        address = f"{host}:{port}" if port else str(host)
        self._refuse(f"Your code connects to {address}. " + hint("allow_io", address))


def _text(name: Any) -> str | None:
    return os.fsdecode(name) if isinstance(name, bytes) else None if name is None else str(name)


def _is_harmless() -> bool:
    frame: FrameType | None = sys._getframe(3)
    for _ in range(_FRAMES):
        if frame is None:
            break
        module = frame.f_globals.get("__name__")
        if module in _ASKERS or module == _TRACKER or (module == "socket" and "socketpair" in frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False
