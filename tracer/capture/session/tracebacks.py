"""Takes calltape's frames out of a traceback, so that a tool's exception reads as it does unrecorded."""

from pathlib import Path

_OUR_FOLDER = str(Path(__file__).parents[1])


def hide_our_frames(error: BaseException, *, and_the_first: bool = False) -> None:
    """Drops our frames from the top. Call it just before a bare `raise`, which does not add its own frame again."""
    entry = error.__traceback__
    if entry and and_the_first:
        entry = entry.tb_next
    while entry and entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        entry = entry.tb_next
    BaseException.with_traceback(error, entry)  # a frozen dataclass would refuse an assignment
