"""Writes a stress test as one parametrised pytest file, with the healthy conversation's tape."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from calltape.replay.process.job import Target
from calltape.replay.pytest_export import RegressionTest, literal, tapes_and_arguments
from calltape.tracer.model import Recording

_SOURCE = '''\
"""Changes one thing at a time on a healthy conversation's tape, and checks that the loop survives it, offline."""

{imports}from pathlib import Path

import pytest

from calltape import replay

HERE = Path(__file__).parent
FAULTS = [
{faults}
]


@pytest.fixture(scope="module")
def trials():
    found = replay.stress(
{arguments}
    )
    return {{trial.fault: trial for trial in found}}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_loop_survives(trials, fault):
    assert trials[fault].outcome == "survived", trials[fault]
'''


def as_stress_test(
    recordings: Sequence[Recording], target: Target, path: Path, faults: Iterable[str], options: dict[str, object]
) -> RegressionTest:
    """`recordings` are the conversation and its companions, and `options` further arguments for `stress`."""
    tapes, arguments = tapes_and_arguments(recordings, target, path, options)
    source = _SOURCE.format(
        imports="import os\n" * bool(options.get("headers")),
        faults="\n".join(f"    {literal(fault)}," for fault in faults),
        arguments="\n".join(f"        {argument}," for argument in [*arguments, "faults=FAULTS"]),
    )
    return RegressionTest(source, tapes, "survived")
