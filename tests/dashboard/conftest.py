import shutil

import pytest

from tests.dashboard import odd_store
from tests.dashboard.serving import PATIENCE, environment, serving
from tests.support import calltape


@pytest.fixture(scope="session")
def demo_site(tmp_path_factory):
    """The dashboard on the demo's store. All tests share it, so each leaves the store and the folder as they were."""
    folder = tmp_path_factory.mktemp("demo-site")
    calltape("demo", "--no-ui", "--dir", folder, env=environment(folder))
    with serving(folder) as site:
        yield site


@pytest.fixture(scope="session")
def odd_site(tmp_path_factory):
    """The dashboard on `odd_store`, with that store's `ids`. It is shared as `demo_site` is."""
    folder = tmp_path_factory.mktemp("odd-site")
    ids = odd_store.build(folder / "odd.db")
    with serving(folder, "--db", "odd.db") as site:
        site.ids = ids
        yield site


@pytest.fixture(scope="module")  # no wider: Playwright's event loop would be in the way of other tests' asyncio.run
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, timeout=PATIENCE * 1000)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def context(browser):
    """Shared, so that Streamlit's scripts are fetched and compiled once. Each page is still a session of its own."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as shared:
        shared.set_default_timeout(PATIENCE * 1000)
        yield shared


@pytest.fixture
def page(context):
    errors = []
    with context.new_page() as tab:
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
