"""Follows docs/tutorial.md. `python -m tests.tutorial` rewrites the page with what its commands print today.

Each `$ ` line of a console block is run in a shell, and each diff block is applied to weather.py. The ids, times and
paths in the output are replaced with fixed ones, so the page changes only when the product does.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, ModelServer

PAGE = ROOT / "docs" / "tutorial.md"
_STEP = re.compile(r"^```(console|diff)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_ID = re.compile(r"\b[0-9a-f]{8}(?:[0-9a-f]{24})?\b")
_SHOWN_ID = "7c1e04b9d2a65f38b0c4e7a19f6d3852"  # of the faulty conversation, whose id is printed first
_HEALTHY_ID = "2b8f61d0"
_SHOWN_FOLDER = "/home/you/tutorial"
_SHOWN_TIMES = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d": "2026-03-02 09:30",
    r"\b\d+\.\d+ s\b": "0.02 s",
    r"passed in \d+\.\d+s.*": "passed in 1.50s",
}


class Reader:
    """Does what the tutorial says, in a copy of its folder. A request that leaves a replay goes to `model_url`."""

    def __init__(self, scratch, model_url):
        self.folder = Path(shutil.copytree(ROOT / "examples" / "tutorial", scratch / "tutorial")).resolve()
        self.exit_code, self._real_id, self._healthy_id = 0, "", ""
        self._environment = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(scratch),
            "OPENAI_BASE_URL": f"{model_url}/v1",
            "COLUMNS": "100",
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",  # keeps standard output and standard error in order
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def follow(self, page):
        """Takes each step, and returns the page with the output of its commands."""
        return _STEP.sub(self._step, page)

    def run(self, command):
        """Returns what the command printed, as the page shows it. `$?` is the exit code of the command before."""
        command = command.replace(_SHOWN_ID[:8], self._real_id).replace(_HEALTHY_ID, self._healthy_id)
        script = f"(exit {self.exit_code}); {command}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(script, shell=True, cwd=self.folder, env=self._environment, timeout=300, **streams)
        self.exit_code = done.returncode
        return self._as_shown(done.stdout.decode())

    def _step(self, block):
        language, lines = block[1], block[2].splitlines()
        if language == "diff":
            self._edit(*(line[1:] for line in lines))
            return block[0]
        transcript = "".join(f"{line}\n{self.run(line[2:])}" for line in lines if line.startswith("$ "))
        return f"```console\n{transcript}```"

    def _edit(self, old, new):
        program = self.folder / "weather.py"
        source = program.read_text("utf-8")
        assert source.count(old) == 1, f"weather.py does not have this line once: {old}"
        program.write_text(source.replace(old, new), "utf-8")

    def _shown_id(self, found):
        if found[0].startswith(self._real_id):
            return _SHOWN_ID[: len(found[0])]
        self._healthy_id = found[0]
        return _HEALTHY_ID

    def _as_shown(self, output):
        output = output.replace(str(self.folder), _SHOWN_FOLDER)
        if not self._real_id and (first := _ID.search(output)):
            self._real_id = first[0][:8]
        output = _ID.sub(self._shown_id, output)
        for pattern, shown in _SHOWN_TIMES.items():
            output = re.sub(pattern, shown, output)
        return "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        PAGE.write_text(Reader(Path(scratch), model.url).follow(PAGE.read_text("utf-8")), "utf-8")
