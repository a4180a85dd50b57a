"""Puts the replay's process into the best sandbox that the kernel offers."""

import sys
from typing import NoReturn

from calltape.replay.process.job import Folder, Job


def enter(job: Job, folder: Folder) -> Job:
    """Confines this process for good, and gives the job as it is to be run there. With no sandbox, it exits."""
    if sys.platform != "linux":
        _give_up(folder, "calltape has one only for Linux")
    from calltape.replay.sandbox import landlock, namespaces, project_copy
    from calltape.replay.sandbox.policy import policy_for

    policy = policy_for(job, folder)
    try:
        namespaces.confine(policy)
        landlock.keep_signals_inside()
        means = "namespaces"
    except OSError as first:
        try:
            landlock.confine(policy)
        except OSError as second:
            _give_up(folder, f"namespaces: {first.strerror}; Landlock: {second.strerror}")
        means, job = "Landlock", project_copy.move_into(folder.copy, job)
    folder.sandbox.write_text(", ".join([means, *policy.openings]), "utf-8", "replace")
    return job


def _give_up(folder: Folder, why: str) -> NoReturn:
    folder.no_sandbox.write_text(why, "utf-8", "replace")
    sys.exit(1)
