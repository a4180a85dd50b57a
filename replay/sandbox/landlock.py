"""The sandbox for a kernel that forbids namespaces, as in Docker: the program writes in a copy of its project."""

import os
import struct
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from calltape.replay.sandbox import libc, project_copy, seccomp
from calltape.replay.sandbox.policy import DEVICES, Policy

_WRITE_FILE, _MOVE, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_CREATE_AND_REMOVE = 0b1_1111_1111 << 4  # one right for each type of file
_RIGHTS_SINCE = {1: _WRITE_FILE | _CREATE_AND_REMOVE, 2: _MOVE, 3: _TRUNCATE}  # by the version of Landlock
_SIGNALS, _SIGNALS_SINCE = 1 << 1, 6
_ASK_VERSION, _PATH_BENEATH = 1, 1
_SHARED_MEMORY = Path("/dev/shm")  # multiprocessing keeps its locks there


def confine(policy: Policy) -> None:
    """Confines this process, and moves it into the copy. Raises OSError where the kernel has no Landlock."""
    version = libc.call("landlock_create_ruleset", None, 0, _ASK_VERSION)
    rights = sum(rights for since, rights in _RIGHTS_SINCE.items() if version >= since)
    project_copy.make(policy)
    temporary = tempfile.mkdtemp(dir=policy.folder.path)
    writable = [policy.folder.path, *policy.real, *DEVICES]
    if not any(project.is_relative_to(_SHARED_MEMORY.resolve()) for project in policy.projects):
        writable.append(_SHARED_MEMORY)
    libc.drop_privileges()
    _restrict(rights, writable, _SIGNALS if version >= _SIGNALS_SINCE else 0)
    seccomp.install(network=policy.network, truncation=bool(rights & _TRUNCATE))
    os.environ["TMPDIR"], tempfile.tempdir = temporary, None
    os.chdir(f"{policy.folder.copy}{policy.starts[0]}")


def keep_signals_inside() -> None:
    """Lets the program signal only the processes that it has started, from Linux 6.12 on."""
    with suppress(OSError):
        _restrict(0, (), _SIGNALS)


def _restrict(rights: int, writable: Iterable[Path], scopes: int) -> None:
    attributes = struct.pack("3Q", rights, 0, scopes)
    ruleset = libc.call("landlock_create_ruleset", attributes, len(attributes), 0)
    for path in filter(Path.exists, writable):
        granted = rights if path.is_dir() else rights & (_WRITE_FILE | _TRUNCATE)
        descriptor = os.open(path, os.O_PATH)
        libc.call("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", granted, descriptor), 0)
        os.close(descriptor)
    libc.call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
