"""The main paths, in Chromium, on the demo's store."""

import csv
import io
import json
import re
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from calltape.tracer.reports.diagnosis import open_diagnosed
from calltape.tracer.store import queries
from tests.dashboard.serving import PATIENCE, download, environment, follow, go, serving, settle
from tests.support import ModelServer, asks, call, calltape, says

pytestmark = pytest.mark.slow

IDS, MISSED = "Check the weather in Lisbon and the stock of HAT-2.", "What is the weather in Reykjavik today?"
KEY = "sk-the-key-of-the-environment"


@pytest.fixture(scope="module")
def live():
    """Calls the weather tool only once its description says "Always"."""

    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            return says("It is 3 degrees.")
        if "Always" in json.dumps(request["tools"]):
            return asks(call("call_1", "get_weather", {"city": "Reykjavik"}))
        return says("I don't have live weather data, sorry.")

    with ModelServer() as server:
        server.respond = respond
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, live):
    folder = tmp_path_factory.mktemp("demo")
    calltape("demo", "--no-ui", "--dir", folder, env=environment(folder))
    with serving(folder, env=environment(folder, OPENAI_BASE_URL=f"{live.url}/v1", OPENAI_API_KEY=KEY)) as running:
        yield running


def id_of(site, question):
    with open_diagnosed(site.db) as store:
        return queries.ids(store, queries.Filter(search=question), descending=False)[0]


def test_three_clicks_lead_from_a_symptom_to_a_verdict_and_the_test_follows_the_fix(site, page, request):
    host = site.folder / "helpdesk.py"
    source = host.read_text("utf-8")
    request.addfinalizer(lambda: host.write_text(source, "utf-8"))
    page.goto(site.url)
    page.get_by_role("row").filter(has_text="id_mismatch").click()
    page.get_by_role("link", name=IDS).click()
    faulty = page.locator(".call.flagged")
    expect(faulty).to_contain_text('{"sku": "HAT-2", "units": 41}')
    expect(faulty.locator("mark")).to_have_text(page.locator(".call > header .note code").first.inner_text())
    faulty.get_by_role("button", name="Replay against current code").click()
    expect(page.locator(".verdict > b")).to_have_text("✕ reproduced")

    zipfile.ZipFile(io.BytesIO(download(page, "Pytest"))).extractall(site.folder)

    def pytest_says():
        command = [sys.executable, "-m", "pytest", "-q", "tests"]
        done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True, timeout=PATIENCE * 2)
        return done.stdout.splitlines()[-1]

    assert "1 failed" in pytest_says()
    host.write_text(source.replace("= calls[0].id", "= call.id"), "utf-8")
    page.get_by_role("button", name="Replay again").click()
    expect(page.locator(".verdict > b")).to_have_text("✓ fixed")
    expect(page.locator(".diff .place")).to_contain_text("tool_call_id")
    expect(page.locator(".card", has_text="What was checked")).to_contain_text("✓ heldEach result is its own call's.")
    expect(page.locator(".card", has_text="Your code sent")).to_contain_text("Round 1: ")
    assert "1 passed" in pytest_says()

    page.reload()  # an address never runs code
    expect(page.get_by_role("button", name="Replay", exact=True)).to_be_visible()
    settle(page)
    expect(page.locator(".verdict")).to_have_count(0)
    page.go_back()
    expect(faulty).to_be_visible()
    assert page.url == f"{site.url}/conversation?id={id_of(site, IDS)}&symptom=id_mismatch"


def test_a_row_offers_a_click_only_once_it_can_follow_it(site, page):
    held = []
    page.route("**/BidiComponent.*.js", lambda route: held.append(route))  # the part of Streamlit that runs bridge.js
    page.goto(site.url)
    row = page.get_by_role("row").filter(has_text="id_mismatch")
    expect(row).to_have_css("pointer-events", "none")
    expect(row.get_by_role("link").first).to_have_css("pointer-events", "auto")
    (script,) = held
    script.continue_()
    row.click()
    expect(page.get_by_role("link", name=IDS)).to_be_visible()


def test_each_choice_is_in_the_address_and_back_undoes_it(site, page):
    rows, search = page.locator("tbody .lead"), page.get_by_placeholder("Search")
    page.goto(f"{site.url}/conversations")
    expect(rows.filter(has_text=IDS)).to_be_visible()
    search.fill("库存")
    search.press("Enter")
    expect(rows.filter(has_text=IDS)).to_have_count(0)
    settle(page)
    searched = rows.all_inner_texts()
    page.get_by_role("combobox", name="Findings").click()
    page.get_by_role("option", name="With any finding").click()
    expect(rows.filter(has_text="BOOT-7 还有货吗？")).to_have_count(0)
    settle(page)
    follow(page, page.get_by_role("link", name="Rounds"))
    expect(rows.first).to_have_text("BOOT-7 有货了就告诉我。")
    narrowed = rows.all_inner_texts()
    assert page.url == f"{site.url}/conversations?q=%E5%BA%93%E5%AD%98&symptom=any&sort=round_count"
    table = csv.DictReader(io.StringIO(download(page, "CSV").decode("utf-8-sig")))
    assert [row["question"] for row in table] == narrowed

    page.reload()  # a new session, as for someone who was sent the link
    expect(rows).to_have_text(narrowed)
    expect(search).to_have_value("库存")
    page.go_back()
    settle(page)
    page.go_back()
    expect(rows).to_have_text(searched)
    settle(page)
    page.go_back()
    settle(page)
    expect(search).to_have_value("")
    expect(rows.filter(has_text=IDS)).to_be_visible()
    page.go_forward()
    expect(rows).to_have_text(searched)


def test_a_loop_folds_and_can_be_stepped_through_muted_and_downloaded(site, page):
    name = id_of(site, "BOOT-7 有货了就告诉我。")
    page.goto(f"{site.url}/conversation?id={name[:8]}")
    expect(page.locator(".finding")).to_be_in_viewport()
    expect(page.locator(".fold > summary")).to_contain_text("repeat calls to check_stock")
    expect(page.locator("#round-6")).to_be_hidden()
    page.locator(".waterfall").get_by_text("Round 6").click()
    expect(page.locator("#round-6")).to_be_in_viewport()
    assert name in download(page, "Tape").decode()

    page.get_by_role("button", name="Mute", exact=True).click()
    expect(page.get_by_text("No finding; 1 muted.")).to_be_visible()
    page.get_by_role("button", name="Unmute").click()
    expect(page.get_by_role("heading", name="1 finding")).to_be_visible()

    follow(page, page.get_by_role("link", name="Step through"))
    expect(page.locator(".new")).to_contain_text("有货了就告诉我")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".pager")).to_contain_text("Round 2 of 7")
    expect(page.locator(".new")).to_contain_text('{"sku": "BOOT-7", "units": 0}')
    expect(page.locator(".new")).not_to_contain_text("有货了就告诉我")
    follow(page, page.get_by_role("link", name="Raw request and reply"))
    expect(page.get_by_role("dialog")).to_contain_text('"tool_call_id"')
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(re.compile(r"round=2$"))
    page.get_by_role("link", name="Previous").click()
    expect(page.locator(".pager")).to_contain_text("Round 1 of 7")


def test_an_edit_is_forked_compared_and_then_tried_on_many(site, page, live):
    live.seen.clear()
    page.goto(f"{site.url}/conversation?id={id_of(site, MISSED)}")
    follow(page, page.get_by_role("link", name="Try a change from here"))
    page.get_by_label("Its description").fill("Always call it for the weather.")
    page.get_by_label("Its description").blur()
    expect(page.get_by_text("Tools changed: get_weather")).to_be_visible()
    assert not live.seen
    page.get_by_role("button", name="Fork and compare").click()
    expect(page.locator("td.half")).to_contain_text(["I don't have live weather data", '{"city": "Reykjavik"}'])
    expect(page.locator(".diff .added")).to_contain_text("Always call it")
    expect(page.locator(".badge.good")).to_have_text("✓ gone")

    follow(page, page.get_by_role("link", name="Try another change"))
    page.get_by_label("Result", exact=True).fill('{"degrees": 3}')
    page.get_by_role("button", name="Fork and compare").click()
    expect(page.locator("td.half").last).to_have_text("It is 3 degrees.")
    assert live.seen[-1]["messages"][-1]["content"] == '{"degrees": 3}'

    follow(page, page.get_by_role("link", name="Experiment"))
    expect(page.get_by_label("Its description")).to_have_value("Always call it for the weather.")
    live.seen.clear()
    page.get_by_role("button", name="Count the calls").click()
    make = page.get_by_role("button", name=re.compile(r"Make \d+ calls"))
    promised = int(make.inner_text().split()[1])
    assert not live.seen
    make.click()
    expect(page.get_by_role("row").filter(has_text=MISSED)).to_contain_text("✓ fixed")
    assert len(live.seen) == promised
    assert json.loads(download(page, "Report"))["symptom"] == "no_trigger"
    assert KEY not in page.content()
    assert not any(KEY.encode() in file.read_bytes() for file in site.folder.glob(".calltape/*.db*") if file.is_file())


# Of every text on the page, against the nearest opaque background. WCAG asks for 4.5.
LEAST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const pixel = (colour) => {
    pen.reset();
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    return pen.getImageData(0, 0, 1, 1).data;
  };
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (element) => {
    const own = pixel(getComputedStyle(element).backgroundColor);
    return own[3] == 255 ? own : behind(element.parentElement);
  };
  const texts = [...document.querySelectorAll(".ct *")].filter((each) => each.firstChild?.nodeValue?.trim());
  const ratios = texts.map((each) => light(pixel(getComputedStyle(each).color)) / light(behind(each)));
  return [light(behind(texts.at(-1))), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_reads_well_and_fits_a_narrow_window(site, page, scheme):
    name = id_of(site, IDS)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 1280 if scheme == "light" else 390, "height": 800})
    page.goto(f"{site.url}/replay")
    settle(page)
    views = {
        "/": "Top problems",
        "/conversations": IDS,
        f"/conversation?id={name}": "Input tokens by round",
        f"/replay?id={name}&round=2": "What the model saw",
        "/tools": "check_stock",
        "/tools?name=get_weather": "Versions of the definition",
        "/cost": "What would save them",
        f"/conversation?id={name}&raw=1": re.compile(r"^http.*/chat/completions$"),
    }
    for view, words in views.items():
        go(page, view)
        expect(page.locator(".ct").get_by_text(words).first).to_be_visible()
        brightness, contrast = page.evaluate(LEAST_CONTRAST)
        assert (view, brightness > 0.5, contrast >= 4.5) == (view, scheme == "light", True), contrast
        assert page.get_by_test_id("stMain").evaluate("(main) => main.scrollWidth <= main.clientWidth"), view
    expect(page.locator(".top nav a").last).to_be_in_viewport(ratio=1)


def test_a_stress_test_is_offered_on_a_healthy_conversation_only(site, page):
    with open_diagnosed(site.db) as store:
        healthy = queries.ids(store, queries.Filter(faulty=False, tool="get_weather"), limit=1)[0]
    page.goto(f"{site.url}/replay?id={healthy}&view=code")
    page.get_by_role("button", name="Stress test").click()
    report = page.locator(".card", has_text="endless_calls")
    expect(report.locator("dd", has_text="bad_json")).to_contain_text(re.compile(r"JSONDecodeError.*helpdesk.py:\d+"))
    expect(report.locator(".badge.good")).to_have_count(4)
    page.goto(f"{site.url}/replay?id={id_of(site, IDS)}&view=code")
    expect(page.get_by_role("button", name="Replay", exact=True)).to_be_visible()
    settle(page)
    expect(page.get_by_role("button", name="Stress test")).to_have_count(0)
