"""Opens pdb in the program's own code, as soon as it has a reply."""

import pdb
import sys
from types import FrameType
from typing import Any

from calltape.replay.process.job import Folder
from calltape.tracer.user_code import user_frames


def break_after_reply(number: int, folder: Folder) -> None:
    """Stops in the user's code once it gets the reply. Call it while the program's request is under way."""
    if not (caller := next(user_frames(), None)):
        return

    class Debugger(pdb.Pdb):
        def canonic(self, filename: str) -> str:
            return folder.with_real_paths(super().canonic(filename))

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        terminal = sys.__stdout__
        debugger = Debugger(stdin=sys.__stdin__, stdout=terminal)
        print(
            f"Your code has the reply of round {number}. `next` steps, and `continue` ends the replay.", file=terminal
        )
        debugger.set_trace(frame)
        return debugger.trace_dispatch(frame, event, argument)

    caller.f_trace = enter
    sys.settrace(lambda *event: None)
