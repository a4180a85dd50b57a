"""Every page in windows from 320 px up, in Chromium."""

import pytest

from tests.dashboard.serving import assert_fits, go, settle

pytestmark = pytest.mark.slow


def test_no_page_scrolls_sideways_or_cuts_a_figure(demo_site, page):
    page.goto(demo_site.url)
    settle(page)
    for view in ("/", "/conversations", "/replay", "/tools", "/tools?name=get_weather", "/cost"):
        go(page, view)
        assert_fits(page)
