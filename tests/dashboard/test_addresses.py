"""The address stays true to the page, whatever is typed or clicked, in Chromium."""

import csv
import io
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.dashboard.serving import download, follow, go, settle, visit

pytestmark = pytest.mark.slow


def rows_of(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"))))


@pytest.mark.parametrize("held", [0, 90, 600])
def test_a_row_that_is_clicked_while_a_search_is_typed_opens_and_back_has_the_search(odd_site, page, held):
    visit(page, f"{odd_site.url}/conversations")
    page.get_by_placeholder("Search").fill("Oslo")
    page.get_by_role("row").filter(has_text="Look up every town.").locator(".number").first.click(delay=held)
    expect(page.get_by_role("heading", name="Look up every town.")).to_be_visible()
    settle(page)
    assert page.url == f"{odd_site.url}/conversation?id={odd_site.ids['long']}"
    page.go_back()
    expect(page.locator("tbody .lead")).to_have_text(["What is the weather in Oslo?"])


def test_the_csv_and_the_order_heed_a_search_that_is_only_typed(odd_site, page):
    visit(page, f"{odd_site.url}/conversations")
    page.get_by_placeholder("Search").fill("Oslo")
    header, *rows = rows_of(download(page, "CSV"))
    assert [row[0] for row in rows] == [odd_site.ids["output"]]
    settle(page)
    page.get_by_placeholder("Search").fill("Lima")
    page.get_by_role("link", name="Rounds").click()
    expect(page).to_have_url(f"{odd_site.url}/conversations?q=Lima&sort=round_count")

    go(page, "/conversations?q=nowhere")
    assert rows_of(download(page, "CSV")) == [header]
    go(page, "/?since=1h&model=none")
    [header] = rows_of(download(page, "CSV"))
    assert header[:2] == ["symptom", "conversations"]


def test_a_click_is_not_lost_to_a_drop_down_that_was_only_opened_or_typed_in(odd_site, page):
    visit(page, f"{odd_site.url}/conversations")
    page.get_by_role("combobox", name="Model").fill("no such")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Look up every town.").click()
    expect(page).to_have_url(f"{odd_site.url}/conversation?id={odd_site.ids['long']}")


def test_the_top_bar_keeps_the_filters_but_not_the_tool_of_a_finding(odd_site, page):
    visit(page, f"{odd_site.url}/symptoms?tool=get_weather&model=scripted")
    expect(page.get_by_role("heading", name="Symptoms")).to_be_visible()
    expect(page.get_by_text("Page not found")).to_have_count(0)
    bar = page.locator(".top nav")
    for name in ("Conversations", "Tools", "Cost", "Replay", "Symptoms"):
        follow(page, bar.get_by_role("link", name=name))
        assert parse_qs(urlsplit(page.url).query).items() >= {"tool": ["get_weather"], "model": ["scripted"]}.items()
    follow(page, page.get_by_role("link", name="Open the latest").first)
    expect(bar.get_by_role("link", name="Conversations")).to_have_attribute("href", "/conversations")


def test_the_chosen_theme_holds_on_every_page_after_a_reload(odd_site, browser):
    with browser.new_context(color_scheme="light") as own:  # the choice is kept in the context's storage
        page = own.new_page()
        visit(page, f"{odd_site.url}/tools")
        main = page.get_by_test_id("stMain")
        for choice, scheme, path in (("Dark", "dark", "/conversations"), ("System", "light", "/tools")):
            page.get_by_test_id("stMainMenu").get_by_role("button").click()
            page.get_by_role("menuitemradio", name=choice).click()
            expect(main).to_have_css("color-scheme", scheme)
            visit(page, odd_site.url + path)
            expect(main).to_have_css("color-scheme", scheme)
