"""The Tools page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from calltape.tracer.store.connect import open_store
from tests.dashboard.serving import assert_fits, download, follow, go, serving, settle
from tests.samples import HOUR, MIDNIGHT, fill
from tests.support import asks, call, chat_log, result, says, tool, user
from tests.tool_history import VAGUE, described, stretch

pytestmark = pytest.mark.slow

TEXT = (
    "Use it for rain, sun or wind. " * 20 + "The units are {} by default. 查询天气，{}返回湿度。" + "Never guess. " * 30
)
FIRST, SECOND = described(TEXT.format("metric", "必须")), described(TEXT.format("imperial", "可以"))
LONG_NAMES = [f"mcp__customer_relationship_management__list_all_{end}" for end in ("accounts", "contacts")]
BOOK = tool("book", "Books seats.", required=["seats"], seats={"type": "integer", "maximum": 9, "enum": [1, 2, 99]})


def booking(number, arguments, answer="ok", answered="c", tools=(BOOK,)):
    log = [user("Book it."), asks(call("c", "book", arguments)), result(answered, answer), says("Sorry.")]
    return chat_log(*log, name=f"booking {number}", tools=tools)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """In one day, get_weather gets a version that nobody calls, then one that fixes nothing, and is rolled back."""
    wrong = [{}, {"seats": "two"}, {"seats": 3}, {"seats": 99}, '{"seats": 1', "{'seats': 1}", '{"seats": 1,}']
    folder = tmp_path_factory.mktemp("tools")
    with open_store(folder / "tools.db", create=True) as store:
        fill(
            store,
            *stretch(FIRST, MIDNIGHT, sound=4, faulty=6, idle=2),
            *stretch(VAGUE, MIDNIGHT + HOUR, idle=2),
            *stretch(SECOND, MIDNIGHT + 2 * HOUR, sound=2, faulty=3, idle=20),
            *stretch(FIRST, MIDNIGHT + 3 * HOUR, sound=3),
            *(booking(n, arguments) for n, arguments in enumerate(wrong)),
            booking("failed", {"seats": 1}, {"error": "sold out"}),
            booking("crossed", {"seats": 1}, answered="d"),
            booking("not offered", {"seats": 1}, tools=[tool(name, "Lists them.") for name in LONG_NAMES]),
        )
    with serving(folder, "--db", "tools.db") as started:
        yield started


def visit(page, site, view):
    page.goto(site.url + view)
    settle(page)


def test_each_period_has_its_own_rate_and_the_version_in_use_comes_first_with_its_changed_words(site, page):
    visit(page, site, "/tools?name=get_weather")
    cards = page.locator(".version")
    expect(cards).to_have_text(
        [
            re.compile("in use.*brought back.*3 conversations.*✓ no finding in 3 calls"),
            re.compile("25 conversations.*bad_args60.0%3 of 5 calls"),
            re.compile("2 conversations.*never called"),
            re.compile("12 conversations.*bad_args60.0%6 of 10 calls"),
        ]
    )
    names = cards.locator("h3").all_inner_texts()
    assert names[0] == names[3]
    expect(page.locator(".version .badge.good")).to_have_count(1)
    expect(cards.first).to_contain_text(f"Changed from {names[1]}")
    expect(cards.first.locator("del")).to_have_text(["imperial", "可以"])
    expect(cards.first.locator("ins")).to_have_text(["metric", "必须"])
    assert len(cards.first.locator(".added").inner_text()) < len(TEXT) / 2


@pytest.mark.parametrize("view", ["/tools", "/tools?name=get_weather&since=2025-03-01", "/tools?name=book"])
def test_every_count_opens_a_list_of_exactly_that_many(site, page, view):
    visit(page, site, view)
    links = page.locator('.ct a[href^="/conversations?"]:not(.top a)')
    counts = links.evaluate_all("(links) => links.map((link) => [link.getAttribute('href'), parseInt(link.innerText)])")
    assert len(counts) >= 2
    for href, amount in counts:
        go(page, href)
        assert (href, page.locator("tbody tr").count()) == (href, amount)


def test_no_problem_is_left_out_without_a_word(site, page):
    visit(page, site, "/tools?name=book")
    problems = page.locator("article.card").count()
    assert problems >= 9
    expect(page.get_by_text("Show more problems")).to_have_count(0)
    go(page, f"/tools?name=book&problems={problems - 1}")
    expect(page.locator("article.card")).to_have_count(problems - 1)
    follow(page, page.get_by_role("link", name="Show more problems"))
    expect(page.locator("article.card")).to_have_count(problems)


def test_the_csv_holds_the_tools_that_are_listed_and_always_its_header(site, page):
    visit(page, site, "/tools?q=book")
    header, row = download(page, "CSV").decode("utf-8-sig").splitlines()
    assert row.startswith('"book",')
    go(page, "/tools?q=nothing")
    assert download(page, "CSV").decode("utf-8-sig").splitlines() == [header]


def test_in_any_window_long_names_are_whole_and_the_ranking_column_is_in_view(site, page):
    visit(page, site, "/tools")
    for width in (320, 640, 1280):
        page.set_viewport_size({"width": width, "height": 1200})
        assert_fits(page, [width])
        expect(page.locator('td[data-label="With a finding"]').first).to_be_in_viewport(ratio=1)
        assert page.locator("td.name").all_inner_texts()[-2:] == LONG_NAMES
    for name in ("get_weather", "book", LONG_NAMES[0]):
        go(page, f"/tools?name={name}")
        assert_fits(page)
