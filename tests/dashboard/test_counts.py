"""Every count opens a list of exactly that many, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.serving import follow, go, settle, visit

pytestmark = pytest.mark.slow

COUNTS = "(links) => links.map((link) => [link.textContent.split(' ')[0], link.getAttribute('href')])"


def assert_each_count_opens_its_list(page, counts):
    for amount, href in counts:
        go(page, href)
        assert page.locator(".total").inner_text().split()[0] == amount, href
        expect(page.locator("tbody tr")).to_have_count(min(50, int(amount)))


def test_each_count_of_the_home_page_opens_that_many_though_there_is_a_fork(odd_site, page):
    visit(page, odd_site.url)
    for view in ("/", "/?model=scripted&until=2025-03-02"):
        go(page, view)
        counts = page.locator("a.count").evaluate_all(COUNTS)
        assert len(counts) >= 4
        assert_each_count_opens_its_list(page, counts)


def test_certain_and_suspected_are_listed_apart(demo_site, page):
    visit(page, demo_site.url)
    for confidence in ("certain", "suspected"):
        go(page, "/")
        counts = page.locator(f'a.count[href*="confidence={confidence}"]').first.evaluate_all(COUNTS)
        assert_each_count_opens_its_list(page, counts)
        expect(page.locator(f"tbody tr:has(.chip.{confidence})")).to_have_count(int(counts[0][0]))


@pytest.mark.parametrize(("box", "option"), [("Tool", "All tools"), ("Findings", "With any finding")])
def test_a_wider_choice_after_a_problem_gives_a_wider_list(odd_site, page, box, option):
    visit(page, odd_site.url)
    follow(page, page.locator("article.card", has_text="get_weather").locator("a.count").first)
    before = int(page.locator(".total").inner_text().split()[0])
    page.get_by_role("combobox", name=box).click()
    page.get_by_role("option", name=option).click()
    expect(page.get_by_role("link", name="cause:")).to_have_count(0)
    settle(page)
    assert int(page.locator(".total").inner_text().split()[0]) >= before
