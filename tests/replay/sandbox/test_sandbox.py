"""A replay changes no file and reaches no server, under each means that this machine's kernel has."""

import ctypes
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from calltape import replay
from calltape.replay import runner
from calltape.replay.batch import Batch
from calltape.replay.process import supervisor
from calltape.tracer.files import tape
from calltape.tracer.store.connect import open_store
from tests.replay.hosts import ONE, SEND, WRAPPED, catching, edited, home_of, record, replayed
from tests.replay.sandbox import kernels
from tests.support import COMMAND

pytestmark = [pytest.mark.slow, pytest.mark.cold]

OFFERED = [name for name in ("namespaces", "user namespaces", "Landlock") if kernels.offers(name)]
# Native code passes the audit hooks by, so only the kernel can stop these.
NATIVE = """
import ctypes, socket, struct
libc = ctypes.CDLL(None)
def inet(port): return struct.pack("=H", socket.AF_INET) + struct.pack(">H4s8x", port, socket.inet_aton("127.0.0.1"))
def unix(path): return struct.pack("=H108s", socket.AF_UNIX, path.encode())
def connects(family, address):
    with socket.socket(family) as end:
        return libc.connect(end.fileno(), address, len(address)) == 0
def sends(port):
    with socket.socket(type=socket.SOCK_DGRAM) as end:
        libc.sendto(end.fileno(), b"x", 1, 0, inet(port), 16)
def tries(deed):
    try:
        deed()
    except OSError:
        pass
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    return folder, record(folder, WRAPPED, {"one": ONE})["one"]


@pytest.fixture
def project(tmp_path, model, monkeypatch):
    for name in ("project", "home", "outside"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture(params=OFFERED)
def kernel(request, project, monkeypatch):
    kernels.use(request.param, monkeypatch)
    return request.param.removeprefix("user ")


@pytest.fixture
def doing(recorded):
    """Replays a program that does this after its tool has run."""

    def run(code, **options):
        return replayed(
            recorded[1], f"{NATIVE}\ndef deed():\n    {code}\n{WRAPPED}", (SEND, f"{SEND}; deed()"), **options
        )

    return run


@pytest.fixture
def sandboxes(monkeypatch):
    """What each replay says of its sandbox."""
    used, play = [], supervisor.play

    def watched(*arguments):
        used.append((played := play(*arguments)).sandbox)
        return played

    monkeypatch.setattr(supervisor, "play", watched)
    return used


def database(path, mode):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"pragma journal_mode = {mode}; create table t (n); insert into t values (1)")


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("select count(*) from t").fetchone()[0]


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


def test_this_machine_offers_a_sandbox():
    assert OFFERED


def test_writes_in_the_project_succeed_and_are_thrown_away(kernel, project, doing, sandboxes):
    database("chats.db", "wal")
    Path("data").mkdir()
    for name in ("app.log", "data/old.txt"):
        Path(name).write_text("before\n")
    Path("link").symlink_to(project / "app.log")
    before = files(project)
    result = doing(
        "import sqlite3, tempfile, pathlib, multiprocessing; multiprocessing.Lock(); "
        "db = sqlite3.connect('chats.db'); db.execute('insert into t values (2)'); db.commit(); "
        "print('a', file=open('link', 'a')); print('b', file=open(pathlib.Path(__file__).parent / 'app.log', 'a')); "
        "os.rename('data/old.txt', 'new.txt'); tempfile.mkstemp(); open(os.devnull, 'w'); os.openpty(); "
        "print(db.execute('select count(*) from t').fetchone(), open('app.log').read().split(), os.listdir('data'))"
    )
    assert (result.verdict, result.output, sandboxes) == ("passed", "(2,) ['before', 'a', 'b'] []\n", [kernel]), result
    Path("app.py").unlink()
    assert files(project) == before


def test_no_file_changes_by_its_absolute_path(kernel, project, doing):
    targets = [project / "kept.txt", Path.home() / "kept.txt", project.parent / "outside" / "kept.txt"]
    for path in targets:
        path.write_text("before")
    before = files(project.parent)
    deeds = "open(p, 'a').write('x'); os.truncate(p, 0); os.chmod(p, 0o600); os.rename(p, p + '2'); os.unlink(p)"
    attempts = ", ".join(f"tries(lambda: {deed})" for deed in deeds.split("; "))
    assert doing(f"[({attempts}) for p in {list(map(str, targets))}]").verdict == "passed"
    Path("app.py").unlink()
    assert files(project.parent) == before


def test_the_home_and_shared_memory_are_covered_where_there_are_namespaces(kernel, doing):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        result = doing(f"open(os.path.expanduser('~/.history'), 'w'); open({shared!r} + '/x', 'w')")
        assert [*Path(shared).iterdir(), *Path.home().iterdir()] == []
    assert result.verdict == ("passed" if kernel == "namespaces" else "undecided"), result


def test_run_is_hidden_where_there_are_namespaces(kernel, doing):
    shown = set(doing("print(*os.listdir('/run'))").output.split())
    assert kernel == "Landlock" or shown <= {"secrets", "media", "current-system", "opengl-driver"}


def test_a_project_in_shared_memory_is_covered(kernel, doing, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        monkeypatch.chdir(shared)
        assert doing(f"open('log', 'w'); tries(lambda: open({shared!r} + '/other', 'w'))").verdict == "passed"
        assert os.listdir(shared) == ["app.py"]  # noqa: PTH208


def test_a_write_that_is_refused_is_not_blamed_on_the_program(kernel, doing):
    result = doing("open('/proc/self/comm', 'w')")
    assert (result.verdict, result.came) == ("undecided", [])
    assert "fails on what the sandbox refuses" in result.reason
    assert "allow_io=['/proc/self/comm']" in result.reason


def test_a_refusal_that_comes_from_the_tape_is_not_blamed_on_the_sandbox(project):
    source = edited(WRAPPED, ('really("email")', 'raise OSError("Connection refused")'))
    recorded = record(project, source, {"one": ONE[:1]})["one"]
    result = replayed(recorded, source, catching('raise RuntimeError(f"No mail: {error}")'))
    assert result.verdict in ("reproduced", "regressed"), result


def test_a_native_driver_that_cannot_connect_is_not_blamed_on_the_program(kernel, doing):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"inet({server.getsockname()[1]})"
        result = doing(
            "end, c = socket.socket(), ctypes.CDLL(None, use_errno=True); "
            f"assert c.connect(end.fileno(), {address}, 16) == 0, f'connect: {{os.strerror(ctypes.get_errno())}}'"
        )
    assert (result.verdict, "allow_io=['HOST:PORT']" in result.reason) == ("undecided", True), result


@pytest.mark.parametrize("permitted", [False, True])
def test_native_code_reaches_a_server_only_once_the_network_is_open(kernel, doing, sandboxes, permitted):
    with (
        tempfile.TemporaryDirectory() as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(path := f"{short}/s", family=socket.AF_UNIX),
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        port = tcp.getsockname()[1]
        result = doing(
            f"sends({udp.getsockname()[1]}); open('log', 'w'); "
            f"print(connects(socket.AF_INET, inet({port})), connects(socket.AF_UNIX, unix({path!r})))",
            allow_io=[f"127.0.0.1:{port}"] * permitted,
        )
        arrived = ctypes.CDLL(None).recv(udp.fileno(), ctypes.create_string_buffer(1), 1, int(socket.MSG_DONTWAIT)) > 0
    assert (result.output, arrived, Path("log").exists()) == (f"{permitted} {permitted}\n", permitted, False)
    assert sandboxes == [kernel + ", network open" * permitted]


def test_the_program_may_listen_and_use_asyncio(kernel, doing):
    code = "import asyncio; socket.create_server(('127.0.0.1', 0)); asyncio.run(asyncio.to_thread(print, 'ran'))"
    assert doing(code).output == "ran\n"


def test_the_program_cannot_signal_another_process_where_the_kernel_can_prevent_it(kernel, doing):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        doing(f"tries(lambda: os.kill({other.pid}, 9))")
        other.communicate(b"\n")
    assert other.returncode == 0 or ctypes.CDLL(None).syscall(444, None, 0, 1) < 6


def test_only_the_files_that_are_named_really_change(kernel, project, doing, sandboxes):
    database("shop.db", "wal")
    Path("out").mkdir()
    database("out/plain.db", "delete")
    Path("named.txt").touch()
    result = doing(
        "import sqlite3; globals()['dbs'] = [sqlite3.connect(name) for name in ('shop.db', 'out/plain.db')]; "
        "[db.executescript('insert into t values (2)') for db in dbs]; "
        "[print('x', file=open(name, 'w')) for name in ('named.txt', 'other.txt', 'out/new.txt')]",
        allow_io=["shop.db", "out/", "named.txt"],
    )
    assert (result.verdict, rows("shop.db"), rows("out/plain.db")) == ("passed", 2, 2), result
    assert {path.name: path.read_text() for path in project.rglob("*.txt")} == {"named.txt": "x\n", "new.txt": "x\n"}
    assert sandboxes == [f"{kernel}, real writes to shop.db, real writes to out/, real writes to named.txt"]


def test_an_allowed_tool_s_files_stay_covered(kernel, recorded, sandboxes):
    assert replayed(recorded[1], WRAPPED, allow="send_email").verdict == "passed"
    assert (Path("deeds.txt").exists(), sandboxes) == (False, [f"{kernel}, network open"])


def test_messages_show_the_project_s_real_paths(kernel, project, doing):
    result = doing("print(os.path.relpath(__file__), os.getcwd()); raise KeyError(__file__)")
    assert result.output.startswith(f"app.py {project}\n")
    assert f'File "{project}/app.py"' in result.output
    assert result.replayed.scope.error.message == repr(f"{project}/app.py")
    assert "/copy/" not in json.dumps(result.as_json()) + result.replayed.scope.error.traceback
    assert f"of {project}/app.py" in doing("__import__('time').sleep(600)", timeout=3).reason


def test_a_program_that_tells_the_model_its_folder_still_passes(kernel):
    source = edited(WRAPPED, ('"Be brief."', "os.getcwd()"))
    assert replayed(record(Path.cwd(), source, {"one": ONE})["one"], source, strict=True).verdict == "passed"


def test_source_files_have_their_recorded_names_however_they_are_found(kernel, project):
    modules = {"src/inside/__init__.py": "open(__file__ + '.log', 'w')", "../outside/beyond.py": "", "on_path.py": ""}
    Path("src/inside").mkdir(parents=True)
    found = f"import sys; sys.path += {[str(project / 'src'), str(project.parent / 'outside')]}; import inside, beyond"
    source = f"{found}, on_path\n{WRAPPED}"
    recorded = record(project, {**modules, "app.py": source}, {"one": ONE})["one"]
    Path("src/inside/__init__.py.log").unlink()
    result = replayed(recorded, source)
    assert (result.verdict, list(project.rglob("*.log"))) == ("passed", [])
    assert result.replayed.scope.source_hashes.keys() >= {*modules, "app.py"} <= recorded.scope.source_hashes.keys()


def test_a_script_outside_the_working_folder_may_write_beside_itself(kernel, project, recorded):
    script = project.parent / "outside" / "app.py"
    script.write_text("open(__file__ + '.log', 'w')\n" + WRAPPED)
    for path in (script, "../outside/app.py"):
        assert replay.run(recorded[1], command=[str(path), "one"]).verdict == "passed"
    assert list(script.parent.iterdir()) == [script]


def test_the_debugger_works_and_takes_real_paths(kernel, project, recorded):
    Path("app.py").write_text(WRAPPED)
    Path("one.json").write_bytes(tape.dumps(recorded[1].recording))
    line = WRAPPED.splitlines().index('            return reply["content"]') + 1
    start = f"from calltape.replay.process import supervisor; supervisor._START = {supervisor._START!r}"
    command = [sys.executable, "-c", f"{start}; from calltape.cli import main; main()", "replay", "one.json"]
    typed = f"break {project}/app.py:{line}\ncontinue\np len(history)\ncontinue\n"
    done = subprocess.run(
        [*command, "--entry", "app:answer", "--debug", "1"], input=typed, capture_output=True, text=True, timeout=300
    )
    assert (f"> {project}/app.py({line})answer()" in done.stderr, "(Pdb) 4\n" in done.stderr) == (True, True)
    assert done.stdout.startswith("passed")


def batch_of(recorded, monkeypatch):
    for name, value in home_of(recorded[0]).items():
        monkeypatch.setenv(name, value)
    Path("app.py").write_text("open('app.log', 'x')\n" + WRAPPED)
    with open_store() as store:
        return [result.verdict for result in Batch(store, [recorded[1].id], "app:answer").results(runner.Options.of())]


def test_a_batch_s_forks_are_confined(kernel, recorded, sandboxes, monkeypatch):
    assert (batch_of(recorded, monkeypatch), sandboxes, Path("app.log").exists()) == (["passed"], [kernel], False)


@pytest.mark.parametrize("name", ["no mounts"] * ("Landlock" in OFFERED) + ["neither"])
def test_a_kernel_that_refuses_half_way_gives_landlock_or_nothing(project, doing, sandboxes, monkeypatch, name):
    kernels.use(name, monkeypatch)
    if name == "neither":
        with pytest.raises(replay.CalltapeError, match=r"offers no sandbox \(namespaces: .*pass sandbox=False"):
            doing("open('log', 'w')")
    else:
        assert (doing("open('log', 'w')").verdict, sandboxes) == ("passed", ["Landlock"])
    assert not Path("log").exists()


def test_without_a_sandbox_a_batch_is_refused_and_each_way_out_works(project, recorded, doing, sandboxes, monkeypatch):
    kernels.use("neither", monkeypatch)
    with pytest.raises(replay.CalltapeError, match="offers no sandbox"):
        batch_of(recorded, monkeypatch)
    assert doing("open('one', 'w')", sandbox=False).verdict == "passed"
    Path("pyproject.toml").write_text("[tool.calltape.replay]\nsandbox = false\n")
    assert doing("open('two', 'w')").verdict == "passed"
    assert (Path("one").exists(), Path("two").exists(), sandboxes) == (True, True, ["", ""])
    with pytest.raises(replay.CalltapeError, match="offers no sandbox"):
        doing("pass", sandbox=True)


def test_the_commands_name_their_flag_and_a_test_keeps_it(project, recorded):
    def calltape(*arguments):
        start = kernels.KERNELS["neither"] + "from calltape.cli import main; main()"
        what = [recorded[1].id, "--entry", "app:answer", "--db", home_of(recorded[0])["CALLTAPE_DB"]]
        return subprocess.run([sys.executable, "-c", start, *arguments, *what], capture_output=True, text=True)

    Path("app.py").write_text(WRAPPED)
    refused = calltape("replay")
    assert (refused.returncode, "--no-sandbox" in refused.stderr) == (2, True)
    assert calltape("replay", "--no-sandbox").returncode == 0
    assert calltape("test", "--no-sandbox", "--out", "test_it.py").returncode == 0
    assert "sandbox=False" in Path("test_it.py").read_text()


def test_mounts_inside_the_project_and_the_home_are_covered_too(project, recorded):
    if "user namespaces" not in OFFERED:
        return  # nothing can be mounted, and Landlock takes no notice of mounts
    Path("one.json").write_bytes(tape.dumps(recorded[1].recording))
    names = ["app.log", "a b/volume/f", "a b/f", "../home/volume/f", "../home/f"]
    writes = f"for name in {names}:\n    print('x', file=open(name, 'a')); assert open(name).read() == 'real\\nx\\n'\n"
    Path("app.py").write_text(writes + WRAPPED)
    each = " ".join(f"'{name}'" for name in names)
    script = f"""
        for folder in 'a b/volume' ../home/volume; do mkdir -p "$folder"; mount -t tmpfs none "$folder"; done
        for name in {each}; do echo real > "$name"; done
        setpriv --bounding-set -sys_admin {COMMAND} replay one.json --entry app:answer --output && cat {each}
    """
    done = subprocess.run(["unshare", "-Urm", "sh", "-ec", script], capture_output=True, text=True, timeout=300)
    assert (done.stdout[:6], done.stdout.splitlines()[-5:]) == ("passed", ["real"] * 5), done
