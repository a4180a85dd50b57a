"""The preferred sandbox: the program has its own mounts and network, and its writes go to memory."""

import errno
import fcntl
import os
import socket
import struct
from os.path import expanduser, isdir, realpath
from pathlib import Path

from calltape.replay.sandbox import libc, mounts
from calltape.replay.sandbox.policy import DEVICES, Policy

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


def confine(policy: Policy) -> None:
    """Confines this process. Raises OSError where the kernel does not allow it.

    A kernel may refuse half-way, as Ubuntu's does, and there is no way back. So a fork tries it first.
    """
    if not (trial := os.fork()):
        code = errno.EINVAL
        try:
            _confine(policy)
            code = 0
        except OSError as error:
            code = error.errno or code
        finally:
            os._exit(code)
    if code := os.waitstatus_to_exitcode(os.waitpid(trial, 0)[1]):
        raise OSError(code, os.strerror(code if code > 0 else errno.EPERM))  # a filter may kill in place of refusing
    _confine(policy)


def _confine(policy: Policy) -> None:
    sockets = _bound_sockets()
    _unshare(_NEW_MOUNTS | _NEW_IPC | (0 if policy.network else _NEW_NETWORK))
    shared = [realpath(each) for each in (*_TEMPORARY, str(policy.folder.path.parent), expanduser("~"))]  # noqa: PTH111
    real = [policy.folder.path, *DEVICES, *policy.real]
    with mounts.Tree(policy.folder.path, [*real, *sockets] if policy.network else real) as tree:
        if not policy.network:  # a look-up of a name needs what is there
            tree.hide_services(sockets)
            _start_loopback()
        tree.cover(policy.projects, if_possible=[Path(folder) for folder in shared if isdir(folder)])  # noqa: PTH112
    mounts.renew_terminals()
    os.chdir(policy.starts[0])
    libc.drop_privileges()


def _unshare(kinds: int) -> None:
    """Enters new namespaces. Root does without a user namespace if it can, as that would cost it other users' files."""
    user, group = os.geteuid(), os.getegid()
    try:
        libc.call("unshare", kinds)
    except PermissionError:
        libc.call("unshare", kinds | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _bound_sockets() -> list[Path]:
    """Lists the Unix sockets of this machine's servers. Neither a read-only mount nor a new network closes those."""
    rows = [line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines()]
    names = {os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")}
    return [Path(realpath(name)) for name in names if os.access(name, os.W_OK) and Path(name).is_socket()]


def _start_loopback() -> None:
    """Lets the program listen on a port, which nothing outside can reach."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
