"""Points what was recorded in one checkout of a project at another, so that a replay does not judge the old code."""

import os
from dataclasses import replace
from os.path import lexists, realpath  # unlike those of Path, they never raise
from pathlib import Path

from calltape.tracer.capture import interpreters
from calltape.tracer.model import Entry
from calltape.tracer.user_code import is_installed


def as_seen_from(folder: Path, entry: Entry) -> Entry:
    """Gives the entry as it is, or with its paths moved to the project around `folder`.

    A moved one has no Python, since the recorded environment may import the old checkout.
    """
    then, now = interpreters.project_around(Path(entry.cwd)), interpreters.project_around(folder)
    if realpath(then) == realpath(now) or (then.is_relative_to(now) and not interpreters.is_project(then)):
        return entry
    are_checkouts = lexists(then / ".git") and lexists(now / ".git")

    def moved(word: str) -> str:
        if not Path(word).is_relative_to(then) or is_installed(word):
            return word
        counterpart = os.fspath(now / Path(word).relative_to(then))
        return counterpart if are_checkouts or lexists(counterpart) else word

    return replace(
        entry,
        python="",
        python_path=list(map(moved, entry.python_path)),
        command=list(map(moved, entry.command)),
        file=moved(entry.file),
        app_file=moved(entry.app_file),
    )
