"""Makes the Linux system calls that Python 3.11 has no function for."""

import ctypes
import os
import struct

Argument = int | bytes | str | os.PathLike[str] | ctypes.Array[ctypes.c_char] | None

# These calls are recent enough to have the same number on every architecture.
_NUMBERS = {
    "open_tree": 428,
    "move_mount": 429,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_FILE_AND_USER_CAPABILITIES = 0b11011011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SETGID and SETUID

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Argument) -> int:
    """Makes a system call, and gives its result. Raises OSError."""
    function, given = ("syscall", (_NUMBERS[name], *arguments)) if name in _NUMBERS else (name, arguments)
    result: int = getattr(_libc, function)(*map(_for_c, given))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _for_c(argument: Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str | os.PathLike) else argument


def drop_privileges() -> None:
    """Gives up for good what could undo the sandbox or change the machine. Root keeps its access to files."""
    header, sets = struct.pack("Ii", _CAPABILITY_VERSION, 0), ctypes.create_string_buffer(24)
    call("capget", header, sets)
    effective, permitted = struct.unpack_from("II", sets)
    kept = _FILE_AND_USER_CAPABILITIES if os.geteuid() == 0 else 0
    call("capset", header, struct.pack("6I", effective & kept, permitted & kept, 0, 0, 0, 0))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
