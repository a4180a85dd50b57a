"""Runs the demo from an installed calltape, in a project whose own modules share names with ours.

first_minute.py PACKAGE FOLDER, where PACKAGE is calltape or calltape-slim.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from calltape.tracer.symptoms.catalogue import SYMPTOMS

COMMAND = Path(sys.executable).with_name("calltape")
ADVICE = "pip install PATH/TO/calltape"
DECOYS = ("replay.py", "tracer.py", "dashboard/__init__.py", "migrations/__init__.py")


def calltape(*arguments: str) -> str:
    done = subprocess.run([COMMAND, *arguments], stdout=subprocess.PIPE, encoding="utf-8", timeout=300)
    assert done.returncode in (0, 1), f"calltape {arguments[0]} exited with {done.returncode}"
    return done.stdout


def wait_for_dashboard(demo: subprocess.Popen[bytes], port: int) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        assert demo.poll() is None, "the demo ended before its dashboard was up"
        try:
            direct.open(f"http://127.0.0.1:{port}/", timeout=30).close()
            return
        except OSError:
            time.sleep(0.3)
    raise AssertionError("the dashboard did not come up")


def demo_with_dashboard() -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen([COMMAND, "demo", "--dir", ".", "--port", str(port)], stdout=subprocess.DEVNULL) as demo:
        try:
            wait_for_dashboard(demo, port)
        finally:
            demo.terminate()


def demo_without_dashboard() -> None:
    assert ADVICE in calltape("demo", "--dir", ".")
    for command in ([COMMAND, "ui"], [COMMAND, "serve"], [sys.executable, "-c", "import calltape.frames"]):
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode, f"{command} did not fail"
        assert ADVICE in done.stderr.splitlines()[-1], done.stderr


def main(package: str, project: Path) -> None:
    for name in DECOYS:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("raise SystemExit('calltape imported a module of the user')\n")
    os.chdir(project)
    os.environ.update(XDG_CONFIG_HOME=str(project / "config"), PYTHONPATH=str(project))
    {"calltape": demo_with_dashboard, "calltape-slim": demo_without_dashboard}[package]()
    assert len(json.loads(calltape("symptoms", "--json"))["symptoms"]) == len(SYMPTOMS)
    faulty = json.loads(calltape("list", "--json", "--symptom", "id_mismatch"))[0]["id"]
    assert json.loads(calltape("replay", faulty, "--json"))["verdict"] == "reproduced"
    host = Path("helpdesk.py")
    host.write_text(host.read_text("utf-8").replace("calls[0].id", "call.id"), "utf-8")
    assert json.loads(calltape("replay", faulty, "--json"))["verdict"] == "fixed"
    checks = {check["check"]: check for check in json.loads(calltape("doctor", "--json"))}
    assert all(check["ok"] for check in checks.values()), checks
    assert checks["package"]["detail"].split()[0] == package
    print("The demo ran, and its fix was confirmed.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
