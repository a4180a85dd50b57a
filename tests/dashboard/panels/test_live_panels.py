"""The forms that call a live model."""

import json
from contextlib import closing

import pytest

from calltape import tracer
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.capture import lifecycle
from calltape.tracer.files.chat_log import recording_of
from tests.dashboard.drawing import Drawn
from tests.frameworks.native_model import NativeModel
from tests.replay.dialects import log, stored
from tests.replay.live.test_client import KEY, heard
from tests.support import ModelServer, calltape, says, user
from tests.tracer.capture import hosts

DENIAL = says("I don't have access to real-time weather data.")


@pytest.fixture
def draw(model):
    first = stored(*(log("chat", user(f"What is the weather right now in district {n}?"), DENIAL) for n in range(6)))
    with closing(Workspace()) as workspace:
        yield lambda view: Drawn(workspace, f"/replay?id={first.id}&view={view}")


def click(page, label):
    next(button for button in page.test.button if button.label.startswith(label)).click()
    return page.run().finish()


@pytest.mark.parametrize(("own", "typed", "sent"), [(True, "", KEY), (False, "", None), (False, "typed", "typed")])
def test_a_typed_address_gets_the_environments_key_only_if_it_is_the_environments(draw, monkeypatch, own, typed, sent):
    with ModelServer() as server:
        seen, server.queue = heard(server), [{"status": 401, "json": {"error": "No key."}}]
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        if own:
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        page = draw("fork")
        page.test.text_input("base-url").set_value(f"{server.url}/v1")
        page.test.text_input("api-key").set_value(typed)
        click(page.run(), "Fork and compare")
    assert [headers["Authorization"] for _, headers in seen] == [sent and f"Bearer {sent}"]
    assert ("Key field" in page.text) == (sent is None)


def test_a_page_words_a_hint_with_its_own_field(draw):
    text = draw("code").text
    assert "there is nothing to run. Name the function to run in the Entry field" in text


def test_an_experiment_that_errors_ruin_leads_with_the_error(draw, model):
    rejection = {"status": 400, "json": {"error": {"message": "Invalid schema."}}}
    model.respond = lambda request: rejection if "IMPROVED" in str(request) else DENIAL
    page = draw("experiment")
    page.test.text_area[0].set_value("IMPROVED")
    text = click(click(page.run(), "Count the calls"), "Make").text
    assert text.index("✕ 400: Invalid schema.") < text.index("inconclusive Too few failing conversations")
    assert "Chance could" not in text


def test_a_fork_that_cannot_be_stored_is_shown_on_the_page_and_in_the_terminal(model):
    tracer.init(redact=lambda text: text.replace("Kim", "[NAME]"))
    model.queue = [says("Who?"), says("First answer."), says("Second answer.")]
    hosts.ask(hosts.client(), user("Find Kim."))
    parent = hosts.only()
    lifecycle.stop()
    with closing(Workspace()) as workspace:
        shown = click(Drawn(workspace, f"/replay?id={parent.id}&view=fork"), "Fork and compare").text
    printed = " ".join(calltape("fork", parent.id, "--yes").stdout.split())
    assert ("First answer." in shown, "is not stored" in shown) == (True, True)
    assert ("Second answer." in printed, "is not stored" in printed, "Stored as" in printed) == (True, True, False)
    assert len(hosts.stored()) == 1


def test_the_form_edits_a_native_request_and_leaves_a_setting_out():
    def request(description, **settings):
        return {
            "contents": [{"role": "user", "parts": [{"text": "Weather?"}]}],
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "tools": [{"functionDeclarations": [{"name": "get_weather", "description": description}]}],
            "generationConfig": {"topP": 0.5, **settings},
        }

    parent = stored(recording_of("log", request("Weather.", temperature=0) | {"model": "m"}, "gemini"))
    with NativeModel() as server, closing(Workspace()) as workspace:
        page = Drawn(workspace, f"/replay?id={parent.id}&view=fork")
        assert [area.value for area in page.test.text_area[::2]] == ["Weather.", "Be brief."]
        assert page.test.multiselect[0].options == ["temperature", "topP"]
        page.test.text_area[0].set_value("天气")
        page.test.multiselect[0].select("temperature")
        page.test.text_input("base-url").set_value(server.url)
        assert "Settings left out: temperature." in page.run().text
        click(page, "Fork and compare")
    assert [(path, json.loads(body)) for path, _, body in server.seen] == [
        ("/v1/models/m:generateContent", request("天气"))
    ]
