"""A dashboard on every interface: the link that it prints, the token, and what an exporter that errs is told."""

import ipaddress
import re
import socket
import sys
from urllib.parse import quote, urlsplit

import pytest
from google.rpc.status_pb2 import Status
from playwright.sync_api import expect

from calltape.dashboard.server import own_address, sockets
from calltape.tracer.store.connect import open_store
from tests.dashboard.serving import environment, serving, settle
from tests.receiving import client_of, export, genai_loop, protobuf, receiving
from tests.samples import fill, weather

pytestmark = pytest.mark.slow

TOKEN = "k+9/Q=&x%41"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its interfaces in /proc")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with open_store(folder / "shared.db", create=True) as store:
        fill(store, weather("a", "bad_args"))
    settings = environment(folder, CALLTAPE_TOKEN=TOKEN)
    with serving(folder, "--host", "0.0.0.0", "--db", "shared.db", env=settings) as started:
        started.nearby = re.search(r"On this machine: (http://127\.0\.0\.1:\d+)/", started.printed)[1]
        yield started


@pytest.fixture
def visitor(page):
    page.context.clear_cookies()
    return page


@on_linux
def test_the_printed_link_names_this_machine_and_opens_with_the_token_pasted_in(site, visitor):
    name = urlsplit(site.url).hostname
    if name == socket.gethostname():
        pytest.skip("this machine has no address but loopback")
    assert not ipaddress.ip_address(name).is_loopback
    socket.create_server((name, 0)).close()  # only an address of this machine can be bound
    visitor.goto(site.link.replace("$CALLTAPE_TOKEN", TOKEN))
    settle(visitor)
    assert visitor.url == f"{site.url}/"
    visitor.get_by_role("link", name="Tools").click()
    expect(visitor.get_by_role("link", name="send_email")).to_be_visible()


def test_the_refusal_page_takes_the_token_and_leads_to_the_view_that_was_asked_for(site, visitor):
    view = f"{site.nearby}/tools?name=get_weather&q=%22%3E%3Cb%3E"
    assert visitor.goto(view).status == 401
    assert not visitor.locator("b, [role=alert]").count()
    visitor.get_by_label("Token").fill("wrong")
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_role("alert")).to_contain_text("That is not its token")
    visitor.get_by_label("Token").fill(f" {TOKEN} ")
    visitor.get_by_role("button", name="Open the dashboard").click()
    expect(visitor.get_by_role("heading", name="Tools / get_weather")).to_be_visible()
    assert visitor.url == view


@pytest.mark.parametrize("query", [f"id=1&token={TOKEN}", f"token={quote(TOKEN, safe='')}&id=1"])
def test_a_token_may_be_escaped_or_not_and_leaves_the_address_whole(site, query):
    with client_of(site.nearby) as client:
        assert client.get(f"/cost?{query}").headers["location"] == "/cost?id=1"


def test_an_exporter_that_errs_gets_the_documented_answer_and_the_terminal_says_so(site):
    body, kind = protobuf(export(*genai_loop())), {"Content-Type": "application/x-protobuf"}
    with client_of(site.nearby) as client:
        bare = client.post("/v1/traces", content=body, headers=kind)
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        astray = [client.post(path, content=body, headers=kind) for path in ("/v1/logs", "/", "/v1/traces/v1/traces")]
        assert client.post("/v1/traces/", json={}).status_code == 200
    assert [answer.status_code for answer in (bare, *astray)] == [401, 404, 404, 404]
    assert "OTEL_EXPORTER_OTLP_HEADERS" in Status.FromString(bare.content).message
    assert Status.FromString(astray[0].content).message.endswith("POST them to /v1/traces. This went to /v1/logs.")
    assert re.findall(r"answered (\d+) to spans", (site.folder / "ui.log").read_text()) == ["401", "404"]


def test_a_receiver_on_loopback_logs_a_wrong_path_and_a_wrong_host(caplog):
    with receiving() as client:
        answers = [client.post("/v1/metrics", json={}), client.post("/v1/traces", json={}, headers={"Host": "other"})]
    assert [(answer.status_code, "message" in answer.json()) for answer in answers] == [(404, True), (403, True)]
    assert re.findall(r"answered (\d+) to spans", caplog.text) == ["404", "403"]


@on_linux
def test_the_address_is_a_lasting_one_of_the_default_route_or_else_the_host_name(tmp_path, monkeypatch):
    monkeypatch.setattr(own_address, "_TABLES", tmp_path)
    routes = ["Iface", "docker0 000011AC 0 1 0 0 0 0000FFFF", "wlan0 0 1 3 0 0 600 0", "eth0 0 1 3 0 0 100 0"]
    (tmp_path / "route").write_text("\n".join(routes))
    addresses = [("fd00", 1, 0, "docker0"), ("fd00", 2, 0, "wlan0"), ("fe80", 3, 0, "eth0"), ("fd00", 4, 1, "eth0")]
    lines = [f"{start}{n:028x} 01 40 00 {flags:02x} {name}" for start, n, flags, name in addresses]
    (table := tmp_path / "if_inet6").write_text("\n".join([*lines, f"fd00{5:028x} 01 40 00 80 eth0"]))
    assert own_address.own_address(socket.AF_INET6) == "fd00::5"
    table.write_text(f"{1:032x} 01 80 10 80 lo")
    assert own_address.own_address(socket.AF_INET6) == socket.gethostname()


def test_a_server_on_one_address_is_named_by_it():
    with sockets.listen("127.0.0.1", [0]) as listener:
        assert urlsplit(sockets.url_of("127.0.0.1", listener)).hostname == "127.0.0.1"
        assert sockets.loopback_url_of(listener) is None
