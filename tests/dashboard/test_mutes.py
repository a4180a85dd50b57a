"""Muting, listing what is muted, and unmuting, in Chromium."""

import pytest
from playwright.sync_api import expect

from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import mute_list
from calltape.tracer.store.connect import open_store
from tests.dashboard.odd_store import LONG_NAME
from tests.dashboard.serving import assert_fits, follow, go, settle, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def served_store(odd_site):
    """Left with nothing muted."""
    with open_store(odd_site.db) as store:
        yield store
        mutes = mute_list.read(store)
        for problem in mutes.problems:
            mute_list.set_problem(store, *problem, muted=False)
        for finding in mutes.findings:
            mute_list.set_finding(store, *finding, muted=False)
        Diagnoser(store).refresh()


def test_muting_in_round_241_keeps_the_reader_there_and_the_list_of_mutes_leads_back(odd_site, served_store, page):
    visit(page, f"{odd_site.url}/conversation?id={odd_site.ids['long']}")
    page.locator("#round-2").get_by_role("button", name="Mute", exact=True).click()
    expect(page.get_by_role("button", name="Unmute")).to_be_in_viewport()
    go(page, f"/conversation?id={odd_site.ids['long']}")  # it now opens at its other finding
    card = page.locator("#round-241 .finding")
    expect(card).to_be_in_viewport()
    card.get_by_role("button", name="Mute", exact=True).click()
    expect(page.get_by_text("No finding; 2 muted.")).to_be_visible()
    settle(page)
    expect(card.get_by_role("button", name="Unmute")).to_be_in_viewport()

    go(page, "/")
    follow(page, page.get_by_role("link", name="2 findings"))
    assert_fits(page)
    row = page.get_by_role("row").filter(has_text="round 241")
    follow(page, row.get_by_role("link"))
    expect(card).to_be_in_viewport()
    page.go_back()
    row.get_by_role("button", name="Unmute").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    assert len(mute_list.read(served_store).findings) == 1


def test_a_muted_problem_is_listed_and_is_unmuted_from_the_list_or_from_a_finding(odd_site, served_store, page):
    for problem in (("bad_args", LONG_NAME), ("bad_args",), ("tool_error", "a tool/with 空格")):
        mute_list.set_problem(served_store, *problem)
    Diagnoser(served_store).refresh()
    visit(page, odd_site.url)
    follow(page, page.get_by_role("link", name="3 problems"))
    assert_fits(page)
    page.get_by_role("row").filter(has_text="空格").get_by_role("button", name="Unmute").click()
    expect(page.locator("tbody tr")).to_have_count(2)

    follow(page, page.get_by_role("row").filter(has_text="mcp__").get_by_role("link"))
    expect(page.locator(".total")).to_have_text("1 conversation")
    follow(page, page.locator("tbody .lead"))
    assert_fits(page)
    page.get_by_role("button", name="Unmute in all conversations").click()
    expect(page.locator(".finding.muted")).to_have_count(0)
    assert not mute_list.read(served_store).problems
