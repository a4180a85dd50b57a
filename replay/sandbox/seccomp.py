"""Filters the system calls that Landlock leaves open: those of the network, and those that change a file's mode."""

import ctypes
import errno
import os
import struct
from collections.abc import Mapping

from calltape.replay.sandbox import libc

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column below, and the kernel's id
# A socket can still be made, so that asyncio has its pair, and the audit hook sees where the program wanted to connect.
_NETWORK = {"connect": (42, 203), "sendmsg": (46, 211), "sendmmsg": (307, 269), "io_uring_setup": (425, 425)}
_SENDTO, _TRUNCATE = (44, 206), (76, 45)
# These succeed and do nothing, as a filter cannot tell the copy from the original.
_IGNORED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL, _ARCHITECTURE, _SIXTH_ARGUMENT = 0, 4, 56  # offsets in the kernel's description of a call
_ALLOW, _ERROR = 0x7FFF0000, 0x50000
_PR_SET_SECCOMP, _FILTER_MODE = 22, 2

Numbers = tuple[int | None, int | None]


def install(*, network: bool, truncation: bool) -> None:
    """Filters this process and all that it starts. The arguments say what stays allowed. Raises OSError."""
    refused = [*(() if network else _NETWORK.values()), *(() if truncation else [_TRUNCATE])]
    errors: dict[Numbers, int] = dict.fromkeys(_IGNORED.values(), 0)
    answer(errors | dict.fromkeys(refused, errno.EACCES), datagrams=network)


def answer(errors: Mapping[Numbers, int], *, datagrams: bool = True) -> None:
    """Has these calls return an error's number at once. Without `datagrams`, a send to an address is refused too."""
    if (machine := os.uname().machine) not in _ARCHITECTURES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"calltape has no seccomp filter for this Python on {machine}")
    column, architecture = _ARCHITECTURES[machine]
    refuse = _step(_RETURN, _ERROR | errno.EACCES)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_JUMP_IF_EQUAL, architecture, then_skip=1), refuse, _step(_LOAD, _CALL)]
    for numbers, error in errors.items():
        if number := numbers[column]:
            steps += [_step(_JUMP_IF_EQUAL, number, else_skip=1), _step(_RETURN, _ERROR | error)]
    if not datagrams:  # a plain `send` is a `sendto` whose address has no length
        steps += [_step(_JUMP_IF_EQUAL, _SENDTO[column], else_skip=3), _step(_LOAD, _SIXTH_ARGUMENT)]
        steps += [_step(_JUMP_IF_EQUAL, 0, then_skip=1), refuse]
    steps.append(_step(_RETURN, _ALLOW))
    program = ctypes.create_string_buffer(b"".join(steps))
    libc.call("prctl", _PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def _step(operation: int, operand: int, *, then_skip: int = 0, else_skip: int = 0) -> bytes:
    """Encodes one instruction of classic BPF."""
    return struct.pack("HBBI", operation, then_skip, else_skip, operand)
