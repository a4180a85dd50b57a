"""Stepping through a conversation and replaying it against code, in Chromium."""

import pytest
from playwright.sync_api import expect

from calltape.tracer.reports.diagnosis import open_diagnosed
from calltape.tracer.store import queries, writer
from calltape.tracer.store.connect import open_store
from tests.dashboard.serving import assert_fits, go, serving, settle
from tests.replay.dialects import log
from tests.support import asks, call, result, says, user

pytestmark = pytest.mark.slow


def test_a_verdict_stands_only_under_the_offer_that_led_to_it(demo_site, page):
    with open_diagnosed(demo_site.db) as store:
        [name] = queries.ids(store, queries.Filter(search="Lisbon"))
    page.goto(f"{demo_site.url}/replay?id={name}&view=code")
    tools, offer = page.get_by_role("combobox", name="Tools that may really run"), page.locator(".offer")
    tools.click()
    page.get_by_role("option", name="check_stock").click()
    page.keyboard.press("Escape")
    expect(offer).to_contain_text("These tools really run: check_stock.")
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.locator(".verdict")).to_contain_text("with check_stock allowed to really run")
    expect(page.locator(".card", has_text="What was checked")).to_contain_text("A strict provider would refuse")
    expect(page.locator(".card", has_text="Round 1: check_stock")).to_contain_text("Real outcome")
    assert_fits(page)
    page.get_by_role("button", name="Clear all").click()
    expect(offer).to_contain_text("No real tool runs.")
    expect(page.locator(".verdict")).to_have_count(0)


def handed_off(api):
    """Three rounds, of which the second brings another system prompt."""
    turns = [user("Oslo?"), asks(call("w", "get_weather", {"city": "Oslo"})), result("w", "3"), says("3."), user("Ta.")]
    recording = log(api, *turns, says("Bye."), name=api)
    for exchange, prompt in zip(recording.exchanges, ("Sort it.", "Forecast it.", "Forecast it."), strict=True):
        if api == "chat":
            exchange.request = exchange.request | {
                "messages": [{"role": "system", "content": prompt}, *exchange.request["messages"]]
            }
        else:
            exchange.request = exchange.request | {"system" if api == "anthropic" else "instructions": prompt}
    return recording


def test_a_changed_system_prompt_is_new_in_its_round_and_in_no_other(page, tmp_path):
    recordings = [*map(handed_off, ("chat", "responses", "anthropic"))]
    with open_store(tmp_path / "prompts.db", create=True) as store:
        writer.add(store, recordings)
    with serving(tmp_path, "--db", "prompts.db") as site:
        page.goto(f"{site.url}/replay")
        settle(page)
        for recording in recordings:
            for number, prompt, is_new in ((1, "Sort it.", 1), (2, "Forecast it.", 1), (3, "Forecast it.", 0)):
                go(page, f"/replay?id={recording.id}&round={number}")
                expect(page.locator(".pager")).to_contain_text(f"Round {number} of 3")
                expect(page.locator(".message", has_text=prompt)).to_have_count(1)
                expect(page.locator(".new .message", has_text=prompt)).to_have_count(is_new)
        assert_fits(page)
