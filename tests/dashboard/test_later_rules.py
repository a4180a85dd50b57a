"""A rule that is added after recording holds on every way out: commands, DataFrames, pages and downloads."""

import io
import re
import zipfile
from pathlib import Path

import pytest

from calltape import frames
from tests.dashboard.serving import download, environment, go, serving, settle
from tests.replay.hosts import ANSWER_ERRORS, DONE, WRAPPED, WRONG_ID, edited, home_of, record, weather
from tests.support import asks, call, calltape, says

pytestmark = pytest.mark.slow

PHONE, OTHER = "13800138000", "13900139000"
LEAK = re.compile("1380013|1390013")  # a text that is cut short must not keep the start
MARKS = f"@tracer.loop(user='{PHONE}', session='s-{PHONE}', tags=['t-{PHONE}'])"
HOST = edited(
    WRAPPED,
    ANSWER_ERRORS,
    WRONG_ID,
    ("@tracer.loop", MARKS),
    ("Be brief.", f"Hotline {OTHER}."),
    ('city == "Atlantis"', "len(city) > 9"),
    ('"no such city"', "city"),
    ("client = httpx2", f'TOOLS[0]["function"]["description"] = "Or dial {OTHER}."\nclient = httpx2'),
)
SCENES = {
    f"Weather for {PHONE}?": [
        asks(weather("x" * 42 + PHONE, "a"), call("b", f"dial_{OTHER}", {}), weather(int(PHONE), "c")),
        *(asks(weather("x" * 42 + PHONE, name)) for name in "de"),
        says(f"I have called {OTHER}."),
    ],
    f"Hello, {OTHER}.": [DONE],
}


@pytest.fixture
def ids(tmp_path, monkeypatch, model):
    """Of two conversations that were recorded and diagnosed before the rule."""
    found = record(tmp_path, HOST, SCENES)
    for name, value in home_of(tmp_path).items():
        monkeypatch.setenv(name, value)
    assert PHONE in frames.findings().to_csv()
    Path("pyproject.toml").write_text("[tool.calltape.record]\nredact = ['1[3-9][0-9]{9}']\n")
    return [found[question].id for question in SCENES]


def test_commands(ids):
    first, second = ids
    quoting = [["list"], ["show", first], ["symptoms"], ["diff", first, second], ["replay", first], ["lint"], ["cost"]]
    outputs = [calltape(*words, "--json", code=None) for words in quoting]
    outputs += [calltape(*words, code=None) for words in (["show", first], ["replay", first], ["export"])]
    calltape("test", first, "--out", "test_it.py")
    texts = [done.stdout + done.stderr for done in outputs]
    texts += [file.read_text() for file in Path().glob("test_it.*")]
    assert all(done.stdout for done in outputs)
    assert len(texts) == 12
    assert [text for text in texts if LEAK.search(text)] == []


def test_frames_are_masked_and_still_find_the_user(ids):
    for frame in (frames.conversations, frames.rounds, frames.tool_calls, frames.findings):
        table = frame(user=PHONE, session=f"s-{PHONE}", tag=f"t-{PHONE}").to_csv()
        assert ("[REDACTED" in table, LEAK.search(table)) == (True, None)
    shown = frames.conversations().user[0]
    assert [len(frames.conversations(user=name)) for name in (PHONE, shown, OTHER)] == [2, 2, 0]
    assert list(frames.conversations(user=PHONE, limit=1).conversation_id) == ids[1:]


def test_pages_and_downloads(ids, tmp_path, page):
    first, second = ids
    views = {
        f"/conversations?user={PHONE}&session=s-{PHONE}": [],
        "/conversations": ["CSV"],
        "/tools?tool=get_weather": [],
        "/tools": ["CSV"],
        "/cost": ["CSV"],
        "/": ["CSV"],
        f"/replay?id={first}&round=2": [],
        f"/replay?id={first}&view=fork": [],
        f"/replay?id={first}&view=fork&with={second}": [],
        f"/replay?id={first}&view=experiment": [],
        f"/replay?id={first}&view=code": ["Pytest"],
        f"/conversation?id={first}": ["Tape"],
    }
    (by_user, _), *others = views.items()
    with serving(tmp_path, env=environment(tmp_path, **home_of(tmp_path))) as site:
        page.goto(site.url + by_user)
        settle(page)
        assert page.inner_text(".total") == "2 conversations"
        for view, buttons in others:
            go(page, view)
            texts = [page.content(), *(text_of(download(page, label)) for label in buttons)]
            assert not LEAK.search("".join(texts)), view
        assert all("[REDACTED" in text for text in texts)


def text_of(data):
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = b"".join(map(archive.read, archive.namelist()))
    return data.decode()
