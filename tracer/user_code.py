"""Tells the user's own code from that of calltape, the standard library and installed packages."""

import functools
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

# A model request passes through these.
REQUEST_PACKAGES = {"calltape", "openai", "anthropic", "dashscope", "httpx", "httpx2", "requests", "botocore"}
PLUMBING = REQUEST_PACKAGES | {"pydantic", "anyio", "_pytest", "pluggy"}  # they hold no user's loop or tool
# By its whole path, since the user may have a folder calltape/replay too.
CALLTAPE_FILE = re.compile(rf"^{re.escape(str(Path(__file__).parents[1]))}[/\\](?:tracer|replay)[/\\]")
# A recorded traceback may come from another Python, so the usual form of the folder's name counts too.
_STANDARD_FILE = re.compile(
    rf"^<frozen|^{re.escape(sysconfig.get_path('stdlib') + os.sep)}|[/\\]lib[/\\]python3\.\d+t?[/\\]|\\Python\d*\\Lib\\"
)


@functools.lru_cache(maxsize=4096)
def is_user_code(file: str, module: object = None, *, or_installed: bool = False) -> bool:
    """Tells whether a source file is the user's own. `module` is its module's name, where that is known.

    With `or_installed`, installed packages count too, apart from the plumbing. The user's program may itself be
    installed, or its loop may be a framework's.
    """
    if isinstance(module, str) and module.partition(".")[0] in PLUMBING and not module.startswith("calltape.demo"):
        return False
    if is_installed(file):
        return or_installed
    return not (_STANDARD_FILE.search(file) or CALLTAPE_FILE.search(file))


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def user_frames(*, or_installed: bool = False) -> Iterator[FrameType]:
    """Gives the frames of the user's code that led to the caller, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = frame.f_globals.get("__name__")
        # The name is tried first, since a look at a frame's code raises an audit event.
        if is_user_code("", module) and is_user_code(frame.f_code.co_filename, or_installed=or_installed):
            yield frame
        frame = frame.f_back
