"""All that was recorded of a conversation can be read, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.odd_store import END
from tests.dashboard.serving import assert_fits, download, visit

pytestmark = pytest.mark.slow


def test_a_long_tool_output_is_whole_in_the_raw_view_and_a_huge_one_is_a_download(odd_site, page):
    visit(page, f"{odd_site.url}/conversation?id={odd_site.ids['output']}")
    dialog = page.get_by_role("dialog")
    page.locator(".call", has_text="get_weather").get_by_role("link", name="the raw view").click()
    expect(dialog).to_contain_text(f"forecast\n{END}")
    expect(dialog).not_to_contain_text("archive")
    dialog.get_by_role("link", name="The whole round").click()
    expect(dialog.get_by_role("heading", name="Request")).to_be_visible()
    assert download(page, "All 500,012 characters").decode() == "雨 " * 250_000 + END
    expect(dialog).to_contain_text(f"forecast\n{END}")


def test_the_web_request_and_the_other_http_calls_are_shown_as_text(odd_site, page):
    visit(page, f"{odd_site.url}/conversation?id={odd_site.ids['served']}")
    request, embedding, search = page.locator(".traffic").all()
    for each in (request, embedding, search):
        each.locator("summary").click()
    expect(request.locator("summary")).to_have_text("Web request POST /chat?lang=zh 200")
    expect(request.locator("dd")).to_contain_text(["authorization", '{"text": "<b>成都</b>"}'])
    expect(embedding.locator("dd")).to_contain_text(['{"input": "rain"}', '{"data": [0.5]}'])
    expect(search.get_by_text("ReadTimeout: timed out")).to_be_visible()
    assert_fits(page)
