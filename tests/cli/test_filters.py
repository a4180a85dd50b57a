"""The filters mean the same on every command that has them."""

import json
import time
from pathlib import Path

import pytest

from calltape import frames
from calltape.tracer.errors import InputError
from tests.samples import DAY, HOUR, MIDNIGHT, fill, weather
from tests.support import calltape, calltape_json, chat_log, says, user


def names(*options):
    return sorted(found["name"] for found in calltape_json("list", *options))


def counts(*options):
    exported = calltape("export", *options).stdout.splitlines()
    reports = (calltape_json(command, *options)["conversations"] for command in ("symptoms", "cost"))
    return {len(names(*options)), len(exported), *reports}


def test_user_session_and_tool_choose_the_same_conversations_everywhere(store):
    offered = chat_log(user("Hi."), says("Hello."))
    fill(store, weather("a", "bad_args", user="kim", session="s1"), weather("b", user="kim"), offered)
    assert counts("--user", "kim") == counts("--tool", "get_weather") == {2}
    assert counts("--user", "kim", "--session", "s1") == {1}
    assert counts("--user", "ki") == counts("--tool", "send_email") == {0}
    assert "1 of 2 conversations" in calltape("symptoms", "--tool", "get_weather").stdout
    assert "1 conversation left out" in calltape("replay", "--all", "--session", "s1", code=None).stderr


def test_list_and_show_print_the_user_and_the_session(store):
    [name] = fill(store, weather("a", user="kim", session="visit-7"))
    for arguments in (["list"], ["list", "--search", "porto"], ["show", name]):
        assert [text in calltape(*arguments).stdout for text in ("kim", "visit-7")] == [True, True]


def test_a_masked_user_or_session_is_found_by_its_real_name_or_its_mask(store):
    fill(store, weather("a", user="kim@example.com", session="kim@example.com/1"), weather("b", user="al@example.com"))
    Path("pyproject.toml").write_text("[tool.calltape.record]\nredact = ['\\w+@example.com']\n")
    [found] = calltape_json("list", "--user", "kim@example.com", "--session", "kim@example.com/1")
    assert (found["name"], "kim" in json.dumps(found), names("--user", found["user"])) == ("a", False, ["a"])


def test_today_and_yesterday_start_at_local_midnight(monkeypatch, store):
    monkeypatch.setenv("TZ", f"LOCAL{time.gmtime().tm_hour - 12:+}")  # where it is about noon
    midnight = (time.time_ns() // HOUR - 12) * HOUR

    fill(store, *(weather(name, at=midnight + at) for name, at in {"a": -DAY - 1, "b": -DAY, "c": -1, "d": 0}.items()))
    assert (names("--since", "today"), names("--since", "Yesterday", "--until", "today")) == (["d"], ["b", "c"])


def test_list_can_show_only_muted_findings(store):
    fill(store, weather("a", "bad_args"), weather("b", "id_mismatch"), weather("c"))
    calltape("mute", "--symptom", "bad_args")
    [found] = calltape_json("list", "--muted")
    assert (found["name"], found["findings"], found["muted_findings"][0]["symptom"]) == ("a", [], "bad_args")
    assert "bad_args" in calltape("list", "--muted", "--symptom", "bad_args", "--tool", "get_weather").stdout
    assert names("--muted", "--symptom", "id_mismatch") == []


@pytest.mark.parametrize(("typed", "meant"), [("bad_arg", "bad_args"), ("LOOP", "loop"), ("crash", "host_crash")])
def test_a_mistyped_symptom_names_the_nearest(typed, meant):
    assert f"Did you mean {meant}?" in calltape("list", "--symptom", typed, code=2).stderr
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        frames.findings(symptom=typed)


def test_a_search_shows_each_hit_in_its_round(store):
    fill(store, weather("a", at=MIDNIGHT, city="\x1b[2J Porto"))
    printed = calltape("list", "--search", '"21 degrees" porto').stdout
    assert ("round 2, assistant  It is 21 degrees." in printed, "\x1b" in printed) == (True, False)
    assert [len(frames.rounds(search=text)) for text in ("porto", "oslo")] == [2, 0]
    [found] = calltape_json("list", "--search", '"21 degrees"')
    assert found["hits"] == [{"round": 2, "kind": "assistant", "text": "It is 21 degrees.", "matches": ["21 degrees"]}]
