"""`calltape ui` as a user starts it, and what a test does with it in a browser."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import COMMAND

PATIENCE = 120  # seconds
WIDTHS = (320, 390, 720, 960, 1280)  # of a window, in pixels


def environment(folder, **variables):
    """As the `isolated` fixture leaves it, for a server that outlives one test."""
    ours = ("CALLTAPE_", "OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OTEL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    homes = {"XDG_CONFIG_HOME": str(folder / "config"), "XDG_STATE_HOME": str(folder / "state")}
    return kept | homes | {"NO_PROXY": "127.0.0.1,localhost", "PYTHONDONTWRITEBYTECODE": "1"} | variables


@dataclass
class Site:
    folder: Path
    printed: str
    ids: dict = field(default_factory=dict)  # of conversations, by the name that tests know them by

    @property
    def link(self):
        return re.search(r"Dashboard: (\S+)", self.printed)[1]

    @property
    def url(self):
        return self.link.partition("/?")[0]

    @property
    def db(self):
        return re.search(r"Store: (.+)", self.printed)[1]


@contextmanager
def serving(folder, *options, env=None):
    """It must stop at Ctrl-C, and must have logged no traceback."""
    log = folder / "ui.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [COMMAND, "ui", *options, "--port", "0"],
            cwd=folder,
            env=env or environment(folder),
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
        ) as server,
    ):
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += (line := server.stdout.readline())
                assert line, log.read_text()
            yield Site(folder, printed)
            server.send_signal(signal.SIGINT)
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


def settle(page):
    """Waits until the view that the address names is drawn to its end."""
    page.wait_for_function(
        """() => {
          const sorted = (query) => [...new URLSearchParams(query)].filter(([k, v]) => v && k != "raw").sort().join();
          const [path, query] = document.querySelector("[data-view]")?.dataset.view.split("?") ?? [];
          return location.pathname == "/" + path && sorted(query) == sorted(location.search)
            && document.querySelector('[data-test-script-state="notRunning"]');
        }"""
    )


# What sticks out of the window, or of a box that cuts it off. A line that is no figure may end in an ellipsis.
_MISFITS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const scrolling = all('html, [data-testid="stMain"], .ct, .ct *').filter((box) => {
    const { overflowX, textOverflow } = getComputedStyle(box);
    return overflowX != "visible" && textOverflow != "ellipsis" && box.scrollWidth > box.clientWidth + 1;
  });
  const figures = all('.ct :is(.number, .stats dd, nav a, .button, .chip, .badge), [data-testid="stMain"] button');
  const outside = figures.filter((each) => {
    const { left, right, width } = each.getBoundingClientRect();
    return width && (left < 0 || right > innerWidth || each.scrollWidth > Math.ceil(width) + 1);
  });
  return [...scrolling, ...outside].map((each) => `${each.tagName}.${each.className} ${each.textContent.slice(0, 60)}`);
}"""


def assert_fits(page, widths=WIDTHS, patience=10):
    """At each width of the window, nothing on the page scrolls sideways, and no figure, tab or button is cut off."""
    from playwright.sync_api import TimeoutError  # the tests that use no browser run without it

    before = page.viewport_size
    page.wait_for_selector(":root[data-listeners]", state="attached")
    for width in widths:
        page.set_viewport_size({"width": width, "height": before["height"]})
        with suppress(TimeoutError):  # Streamlit lays its boxes out a moment after the window has changed
            page.wait_for_function(f"() => innerWidth == {width} && !({_MISFITS})().length", timeout=patience * 1000)
        assert not (misfits := page.evaluate(_MISFITS)), f"{page.url} at {width} px: {misfits}"
    page.set_viewport_size(before)


def visit(page, url):
    """Loads an address anew, and waits until the page is drawn and its script listens."""
    page.goto(url)
    settle(page)
    page.wait_for_selector(":root[data-listeners]", state="attached")


def go(page, path):
    """As a link on the page does, which is far quicker than loading Streamlit again."""
    page.evaluate("(to) => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')); }", path)
    settle(page)


def follow(page, link):
    link.click()
    settle(page)


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path().read_bytes()
