"""The Fork and Experiment forms in Chromium, against a model that hangs, fails or answers."""

import json
import threading

import pytest
from playwright.sync_api import expect

from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries, writer
from calltape.tracer.store.connect import open_store
from tests.dashboard.serving import assert_fits, download, environment, follow, serving, settle
from tests.replay.dialects import log
from tests.support import ModelServer, asks, call, result, says, user

pytestmark = pytest.mark.slow

DENIAL = says("I don't have access to real-time weather data.")
START = {"fork": "Fork and compare", "experiment": "Make 8 calls"}
both_forms = pytest.mark.parametrize("view", START)


def answer(request):
    if request["messages"][-1]["role"] == "tool":
        return says("It is 3 degrees.")
    return asks(call("w", "get_weather", {"city": "Oslo"})) if "Always" in json.dumps(request) else DENIAL


class Model(ModelServer):
    def fail(self, status, message):
        error = {"status": status, "json": {"error": {"message": message}}, "headers": {"retry-after-ms": "1"}}
        self.respond = lambda request: error

    def hang(self):
        """Holds every request until `release` is set."""
        self.release = release = threading.Event()
        self.respond = lambda request: release.wait() and answer(request)


@pytest.fixture(scope="module")
def server():
    with Model() as running:
        yield running


@pytest.fixture
def live(server):
    server.respond, server.release = answer, threading.Event()
    server.seen.clear()
    yield server
    server.release.set()


@pytest.fixture(scope="module")
def site(tmp_path_factory, server):
    """The dashboard remembers runs, so each test takes a conversation of its own from `unused`."""
    folder = tmp_path_factory.mktemp("live")
    stock = [asks(call("m", "send_email", {"to": "li@example.com", "body": "Hi"})), result("m", "Sent."), says("Done.")]
    asked = (user(f"What is the weather right now in district {n}?") for n in range(20))
    recordings = [log("chat", question, DENIAL, user("Then mail Li."), *stock) for question in asked]
    with open_store(folder / "live.db", create=True) as store:
        writer.add(store, recordings)
        Diagnoser(store).refresh()
    with serving(folder, "--db", "live.db", env=environment(folder, OPENAI_BASE_URL=f"{server.url}/v1")) as running:
        running.unused = (f"/replay?id={recording.id}" for recording in recordings)
        yield running


@pytest.fixture
def form(site, page, live):
    """Opens a form with an edit typed in, and gives the button that makes the calls."""

    def opened(view):
        page.context.clear_cookies()
        page.goto(f"{site.url}{next(site.unused)}&view={view}")
        fill(page, "Its description", "Always call it.")
        if view == "experiment":
            fill(page, "Repeats", "1")
            fill(page, "Call limit", "8")
            button(page, "Count the calls").click()
        return button(page, START[view])

    return opened


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fill(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).blur()
    settle(page)


def status(page):
    return page.locator(".st-key-run-status")


def outcome(page):
    return page.locator(".comparison, .verdict")


@pytest.mark.parametrize(("view", "calls"), [("fork", 1), ("experiment", 8)])
def test_a_double_click_a_reload_and_a_second_tab_make_one_run(page, form, live, view, calls):
    start = form(view)
    with page.context.new_page() as second:
        second.goto(page.url)
        if view == "experiment":
            button(second, "Count the calls").click()
        expect(button(second, START[view])).to_be_enabled()
        live.hang()
        start.dblclick(delay=60)
        expect(start).to_be_disabled()
        page.reload()
        expect(status(page)).to_contain_text("Waiting for")
        live.release.set()
        expect(outcome(page)).to_be_visible()
        button(second, START[view]).click()  # as it was drawn before the run
        expect(status(second)).to_contain_text("this click started none")
    assert len(live.seen) == calls


@both_forms
def test_a_model_that_hangs_is_shown_as_awaited_and_can_be_stopped_or_timed_out(page, form, live, view):
    start = form(view)
    live.hang()
    start.click()
    expect(status(page)).to_contain_text(f"Waiting for {'round 1' if view == 'fork' else 'a reply'} from scripted")
    button(page, "Stop").click()
    expect(status(page)).to_contain_text("Stopped before")
    fill(page, "Timeout, seconds", "1")
    start.click()
    expect(status(page).locator(".bad")).to_contain_text("timed out after 1 s")
    expect(status(page).locator(".bad")).to_contain_text('raise "Timeout"')
    assert len(live.seen) == 2


@both_forms
def test_a_providers_error_is_the_headline_in_view_beside_the_button(page, form, live, view):
    start = form(view)
    for width, code, message in ((1280, 401, "Wrong key."), (320, 500, "The server is down.")):
        page.set_viewport_size({"width": width, "height": 600})
        live.fail(code, message)
        start.click()
        headline = status(page).locator(".bad strong")
        expect(headline).to_contain_text(f"{code}: {message}")
        expect(headline).to_be_in_viewport(ratio=1)
        expect(start).to_be_in_viewport()
        expect(outcome(page)).to_have_count(0)


def test_a_report_outlasts_a_failed_run_and_a_reload_and_is_marked_under_other_settings(page, form, live):
    form("experiment").click()
    expect(page.locator(".verdict > b")).to_have_text("✓ better")
    expect(page.locator(".verdict")).to_be_in_viewport()
    expect(page.get_by_text("from other settings")).to_have_count(0)
    assert_fits(page)
    fill(page, "Call limit", "4")
    button(page, "Count the calls").click()
    expect(status(page)).to_contain_text("Too few conversations fail")
    live.fail(500, "Down.")
    button(page, "Make 4 calls").click()
    expect(status(page)).to_contain_text("500: Down.")
    page.reload()
    expect(page.get_by_text("from other settings than the form has now: the call limit.")).to_be_visible()
    assert json.loads(download(page, "Report"))["conclusion"] == "better"

    live.respond = answer
    button(page, "Count the calls").click()
    button(page, "Make 4 calls").click()
    expect(page.locator(".verdict > b")).to_have_text("! inconclusive")
    page.reload()
    settle(page)
    page.get_by_role("combobox", name="Run").click()
    page.get_by_role("option", name="better").click()
    expect(page.locator(".verdict > b")).to_have_text("✓ better")


def test_what_is_typed_outlasts_another_round_a_wrong_url_and_a_reload_but_stays_in_its_browser(page, form, browser):
    form("fork")
    typed = {"Its description": "Always call it.", "System prompt": "Be brief.", "Call limit": "20"}
    fill(page, "System prompt", "Be brief.")
    fill(page, "Call limit", "20")
    fill(page, "Key, if it needs one", "sk-of-the-visitor")
    page.get_by_role("combobox", name="Round").click()
    page.get_by_role("option", name="From round 2").click()
    expect(status(page)).to_contain_text("From round 2, at most 20 calls")
    expect(status(page)).to_contain_text("Tools changed: get_weather.The system prompt is replaced.")
    expect(page.get_by_label("Its description")).to_have_value("Always call it.")
    fill(page, "Base URL", "htp://127.0.0.1")
    expect(status(page)).to_contain_text("not an http or https address")
    page.reload()
    for label, text in (typed | {"Base URL": "htp://127.0.0.1", "Key, if it needs one": ""}).items():
        expect(page.get_by_label(label)).to_have_value(text)
    with browser.new_context() as elsewhere:
        (other := elsewhere.new_page()).goto(page.url)
        expect(other.get_by_label("Call limit")).to_have_value("10")
    button(page, "Undo my edits").click()
    expect(page.get_by_label("System prompt")).to_have_value("")
    expect(page.get_by_label("Call limit")).to_have_value("20")


def test_parameters_are_edited_and_a_mistake_in_them_is_named_and_sends_nothing(page, form, live):
    start = form("fork")
    schema = json.loads(page.get_by_label("Its parameters").input_value())
    for text, complaint in (('{"type": ', "are not JSON. Expecting value: line 1"), ('{"type": "text"}', '"text"')):
        fill(page, "Its parameters", text)
        expect(status(page).locator(".warn")).to_contain_text(complaint)
        start.click()
    schema["properties"]["units"] |= {"enum": ["metric", "kelvin"], "description": "单位"}
    fill(page, "Its parameters", json.dumps(schema))
    start.click()
    expect(page.locator(".diff")).to_contain_text("kelvin")
    assert [request["tools"][0]["function"]["parameters"] for request in live.seen] == [schema]


def test_a_stopped_fork_keeps_its_reason_and_its_result_field_and_fits_a_narrow_window(page, form, live):
    page.set_viewport_size({"width": 390, "height": 500})
    form("fork").click()
    expect(page.locator(".notice.warn")).to_be_in_viewport(ratio=1)
    page.reload()
    expect(page.locator(".notice.warn")).to_contain_text("calls get_weather, and no recorded result fits")
    assert_fits(page)
    follow(page, page.get_by_role("link", name="Try another change"))
    expect(page.get_by_role("row").last).to_contain_text("no recorded result fits")
    page.get_by_label("Result", exact=True).fill("3 degrees")
    page.get_by_label("Result", exact=True).press("Enter")
    assert_fits(page)
    page.reload()
    expect(page.get_by_label("Result", exact=True)).to_have_value("3 degrees")
    button(page, "Fork and compare").click()
    expect(outcome(page)).to_contain_text("It is 3 degrees.")
    assert live.seen[2]["messages"][-1]["content"] == "3 degrees"


def test_a_fork_under_way_is_stored_when_the_dashboard_is_ended(page, live, tmp_path):
    parent = log("chat", user("Hello."), says("Hi."), user("And now?"), says("Bye."))
    with open_store(create=True) as store:
        writer.add(store, [parent])
    live.respond = lambda request: says("Paid for.") if len(live.seen) == 1 else live.release.wait() and DENIAL
    env = environment(tmp_path, OPENAI_BASE_URL=f"{live.url}/v1", CALLTAPE_DB=str(store.location))
    with serving(tmp_path, env=env) as site:
        page.goto(f"{site.url}/replay?id={parent.id}&view=fork")
        button(page, "Fork and compare").click()
        expect(status(page)).to_contain_text("Waiting for round 2")
    with open_store() as store:
        [fork] = queries.ids(store, queries.Filter(parent_id=parent.id))
        assert [round_.reply.message.text for round_ in Diagnoser(store).conversation(fork).rounds] == ["Paid for."]
