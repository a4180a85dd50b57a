"""The Cost page, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from calltape.tracer.store import writer
from calltape.tracer.store.connect import open_store
from tests.dashboard.serving import assert_fits, download, environment, follow, go, serving, settle
from tests.samples import weather
from tests.support import EMAIL, WEATHER, asks, call, calltape, chat_log, completion, result, says, tool, user

pytestmark = pytest.mark.slow

PRICES = "[tool.calltape.prices]\ndear = { input = 100, output = 100 }\ncheap = { input = 0.1, output = 0.1 }\n"
UNUSED = [tool(f"mcp__customer_relationship_management__list_all_of_kind_{n}", "Lists them.") for n in range(14)]


def looping():
    """It wastes few tokens, but dear ones."""
    replies = [*(asks(call(f"c{n}", "get_weather", {"city": "A"})) for n in range(4)), says("Sunny.")]
    rounds = (message for n, reply in enumerate(replies[:-1]) for message in (reply, result(f"c{n}", "sunny")))
    recording = chat_log(user("Weather?"), *rounds, replies[-1], tools=[WEATHER], model="dear")
    for exchange, reply in zip(recording.exchanges, replies, strict=True):
        exchange.body = json.dumps(completion(reply, model="dear")["json"])
    return recording


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cost")
    (folder / "pyproject.toml").write_text(PRICES)
    mail = chat_log(user("Write."), asks(call("c", "send_email", {"to": "a", "body": "b"})), model="mailer")
    cheap = [weather(f"{n}", tools=[WEATHER, EMAIL, *UNUSED], model="cheap") for n in range(8)]
    with open_store(folder / "cost.db", create=True) as store:
        writer.add(store, [mail, looping(), *cheap])
    with serving(folder, "--db", "cost.db") as started:
        started.cheap = cheap[0].id
        yield started


@pytest.fixture
def cost(site, page):
    page.goto(f"{site.url}/cost")
    expect(page.get_by_role("link", name="mailer")).to_be_visible()
    expect(page.get_by_text("Stop loops")).to_be_visible()
    settle(page)
    return page


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def report(site, *options):
    printed = calltape("cost", "--json", "--db", site.db, *options, cwd=site.folder, env=environment(site.folder))
    return json.loads(printed.stdout)


def test_savings_and_models_are_ranked_by_money(site, cost):
    expect(card(cost, "What would save them").locator("tbody tr").first).to_contain_text("Stop loops")
    expect(card(cost, "By model").locator("tbody a")).to_have_text(["dear", "cheap", "mailer"])
    first, *others = report(site)["savings"]
    assert first["change"] == "stop_loops"
    assert first["tokens"] < max(saving["tokens"] for saving in others)


def test_a_tool_is_never_called_only_if_that_is_so_in_the_whole_store(site, cost):
    go(cost, "/cost?model=cheap")
    unused, names = card(cost, "Paid for, never called"), {each["function"]["name"] for each in UNUSED}
    follow(cost, unused.get_by_role("link", name="show all 14"))
    assert set(unused.locator("td.name").all_inner_texts()) == names
    for options in (["--model", "cheap"], [site.cheap]):
        assert {row["tool"] for row in report(site, *options)["unused_tools"]} == names


def test_no_figure_is_cut_in_any_window(cost):
    assert_fits(cost, (320, 390, 640, 720, 960, 1280))
    for width in (320, 390):
        cost.set_viewport_size({"width": width, "height": 800})
        heights = cost.locator(".stats dt + dd").evaluate_all("(all) => all.map((figure) => figure.offsetHeight)")
        assert len(set(heights)) == 1  # none is broken over two lines


def test_an_empty_report_s_csv_has_its_header(cost):
    go(cost, "/cost?model=nothing")
    assert download(cost, "CSV").decode("utf-8-sig").startswith('"model","rounds",')


def test_it_follows_the_store(site, cost):
    with open_store(site.db) as store:
        writer.add(store, [weather("later", model="newcomer")])
    expect(card(cost, "By model").get_by_role("link", name="newcomer")).to_be_visible()
    with open_store(site.db) as store:
        writer.add(store, [weather("another", model="newcomer")])
    expect(cost.locator(".stats dd").first).to_have_text("12")
