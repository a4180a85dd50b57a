"""`calltape ui`: where it listens, whom it serves, and the manual's examples."""

import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from calltape.dashboard import app
from calltape.dashboard.server import sockets
from tests import docs
from tests.dashboard.serving import PATIENCE, environment, serving
from tests.support import ROOT, calltape

pytestmark = pytest.mark.slow

LOCAL, SHARED = docs.commands("dashboard.md")


def status(site, path="/", **headers):
    connection = HTTPConnection(urlsplit(site.url).netloc, timeout=PATIENCE)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        connection.close()
        return response.status


def test_by_default_only_this_machine_is_served_whatever_the_user_s_streamlit_settings(tmp_path):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit" / "config.toml").write_text('[server]\nbaseUrlPath = "mine"\n')
    with serving(tmp_path, *LOCAL[1:], env=environment(tmp_path, STREAMLIT_SERVER_BASE_URL_PATH="mine")) as site:
        assert site.link.startswith("http://127.0.0.1:")
        assert "are off" not in site.printed
        assert [status(site, Host=host) for host in ("localhost:1", "rebound.example", "127.0.0.1.example")] == [
            200,
            403,
            403,
        ]
    assert not (tmp_path / "ui.log").read_text()


@pytest.mark.parametrize("options", [[], ["--allow-run"]], ids=["reads", "runs"])
def test_on_another_address_a_token_is_needed_and_running_is_off_unless_allowed(tmp_path, options):
    with serving(tmp_path, *SHARED[1:], *options) as site:
        token = site.link.partition("?token=")[2]
        assert [status(site), status(site, "/?token=wrong"), status(site, f"/?token={token}")] == [401, 401, 303]
        assert ("Replays and calls to a model are off" in site.printed) == (not options)


def test_a_taken_port_is_passed_over_or_refused_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with sockets.listen("127.0.0.1", [port, 0]) as other:
            assert other.getsockname()[1] != port
        [line] = calltape("ui", "--port", port, code=2).stderr.splitlines()
    assert f"127.0.0.1:{port} cannot be listened on" in line


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine " * 100)
    assert "is not a calltape store" in calltape("ui", "--port", 0, "--db", notes, code=2).stderr.replace("\n", " ")
    assert notes.read_text() == "mine " * 100


def test_the_manual_names_every_page():
    manual = (ROOT / "docs" / "dashboard.md").read_text("utf-8")
    assert [path for path in app.PAGES if f"`/{path}`" not in manual] == []
