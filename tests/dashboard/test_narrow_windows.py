"""Every page in windows from 320 px up, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.odd_store import LONG_NAME
from tests.dashboard.serving import WIDTHS, assert_fits, go, visit

pytestmark = pytest.mark.slow


def test_no_page_scrolls_sideways_or_cuts_a_figure(odd_site, page):
    ids = odd_site.ids
    visit(page, odd_site.url)
    for view in (
        *("/", "/conversations", "/conversations?q=weather&user=kim&forks=no", "/replay", "/tools", "/cost"),
        f"/tools?name={LONG_NAME}",
        f"/conversations?symptom=bad_args&tool={LONG_NAME}&cause={'x' * 60}",
        *(f"/conversation?id={ids[name]}" for name in ("served", "names", "output")),
        *(f"/replay?id={ids['names']}&view={view}" for view in ("steps", "code", "fork", "experiment")),
        f"/conversation?id={ids['served']}&raw=1",
    ):
        go(page, view)
        assert_fits(page)


def test_the_symptom_table_keeps_its_figures_and_its_advice_and_gets_its_columns_back(demo_site, page):
    visit(page, demo_site.url)
    row = page.get_by_role("row").filter(has_text="id_mismatch")
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 3000})
        for cell in row.locator("td:not(.lesser)").all():
            expect(cell).to_be_in_viewport(ratio=1)
        expect(row.locator(".lesser")).to_be_visible(visible=width >= 720)
        expect(page.get_by_role("columnheader", name="What to check")).to_be_visible(visible=width == 1280)


def test_a_narrow_conversation_lists_its_findings_before_the_transcript(odd_site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, f"{odd_site.url}/conversation?id={odd_site.ids['fork']}")
    tops = "(both) => both.map((each) => each.getBoundingClientRect().top)"
    first_round, findings = page.locator("#round-1, .rail .card:has(.chip)").evaluate_all(tops)
    assert findings < first_round


def test_the_check_notices_what_is_too_wide(demo_site, page):
    visit(page, demo_site.url)
    page.add_style_tag(content=".ct td.number { min-width: 500px !important }")
    with pytest.raises(AssertionError, match=r"at 390 px.*TD\.number"):
        assert_fits(page, [390], patience=0.1)
