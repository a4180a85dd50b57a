"""Stands for a stricter kernel by a real seccomp filter, as Docker does, in each child that a replay starts."""

import errno
import subprocess
import sys

from calltape.replay.process import forkserver, supervisor

_UNSHARE, _MOUNT, _LANDLOCK = (272, 97), (165, 40), (444, 444)
_FILTER = "from calltape.replay.sandbox import libc, seccomp\nlibc.call('prctl', 38, 1, 0, 0, 0)\nseccomp.answer({})\n"
_NO_PRIVILEGE = "from calltape.replay.sandbox import libc\nimport ctypes, struct\n" + (
    # All that is left of root is the right to map its id, so it needs a user namespace as anyone else does.
    "header, sets = struct.pack('Ii', 0x20080522, 0), ctypes.create_string_buffer(24)\n"
    "libc.call('capget', header, sets)\n"
    "left = struct.unpack_from('I', sets)[0] & 1 << 31\n"
    "libc.call('capset', header, struct.pack('6I', left, left, 0, 0, 0, 0))\n"
)
# By name, the code that a child runs first.
KERNELS = {
    "namespaces": "",
    "user namespaces": _NO_PRIVILEGE,
    "Landlock": _FILTER.format({_UNSHARE: errno.EPERM}),
    "no mounts": _FILTER.format({_MOUNT: errno.EACCES}),  # as under Ubuntu's AppArmor profile
    "neither": _FILTER.format({_UNSHARE: errno.EPERM, _LANDLOCK: errno.ENOSYS}),
}


def offers(kernel):
    """Whether this machine has the means that a kernel's name stands for. It asks the kernel, and not calltape."""
    if sys.platform != "linux":
        return False
    if "namespaces" in kernel:
        flags = "-Urmn" if kernel == "user namespaces" else "-mn"
        mount = "mount -t tmpfs none /tmp && cd /tmp && mkdir l u w && mount -t overlay none l -o "
        command = ["unshare", flags, "sh", "-c", mount + "lowerdir=l,upperdir=u,workdir=w,userxattr"]
    else:
        command = [sys.executable, "-c", "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall(444, None, 0, 1) < 1)"]
    return subprocess.run(command, capture_output=True).returncode == 0


def use(kernel, monkeypatch):
    for module in (supervisor, forkserver):
        monkeypatch.setattr(module, "_START", KERNELS[kernel] + module._START)
