"""`list`, `show`, `symptoms` and `mute`."""

import json
from pathlib import Path

import pytest

from calltape.tracer.store import writer
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.packet import loss_packet
from tests.samples import DAY, MIDNIGHT, weather
from tests.support import asks, call, calltape, calltape_json, chat_log, result, user

SUMMARY_KEYS = (
    "id name question source status model user session tags parent_id started_at seconds round_count call_count "
    "input_tokens output_tokens cached_tokens cost findings muted_findings"
)
FINDING_KEYS = (
    "key symptom confidence side round message cause likely_cause remedy tool call_id call_index message_index path "
    "evidence expected caused_by muted general_symptom general_cause"
)
ROUND_KEYS = (
    "number follows api url model status finished streamed cut attempts started_at seconds first_chunk_seconds "
    "request response text finish_reason usage error tool_calls provider_calls tool_runs actions"
)


def save(*recordings):
    with open_store(create=True) as store:
        writer.add(store, recordings)
    return [recording.id for recording in recordings]


@pytest.fixture
def ids():
    return save(weather("sound", city="成都"), weather("faulty", "bad_args", at=MIDNIGHT + DAY, tags=["prod"]))


def test_list_gives_the_newest_first_with_their_findings(db, ids):
    faulty, sound = calltape_json("list")
    assert (list(sound), list(faulty["findings"][0])) == (SUMMARY_KEYS.split(), FINDING_KEYS.split())
    assert (sound["question"], sound["started_at"]) == ("What is the weather in 成都?", "2025-03-01T00:00:00.000+00:00")
    assert (faulty["id"], faulty["round_count"], faulty["findings"][0]["symptom"]) == (ids[1], 2, "bad_args")


def test_list_prints_a_table_and_says_what_it_left_out(ids):
    printed = calltape("list", "--limit", 1).stdout
    assert [text in printed for text in (ids[1][:8], "bad_args", "1 of 2", ids[0][:8])] == [True, True, True, False]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--symptom", "any"], ["faulty"]),
        (["--search", "成都"], ["sound"]),
        (["--since", "2025-03-01T12:00Z", "--tag", "prod"], ["faulty"]),
        (["--since", "7d"], []),
    ],
)
def test_list_filters(ids, options, names):
    assert [found["name"] for found in calltape_json("list", *options)] == names


def test_any_symptom_chooses_for_an_export_too(ids):
    assert json.loads(calltape("export", "--symptom", "any").stdout)["id"] == ids[1]


def test_show_gives_every_round(ids):
    [shown] = calltape_json("show", ids[0][:6])
    first = shown["rounds"][0]
    extra = ["error", "incomplete", "fork_round", "rounds", "unanswered_request"]
    assert (list(shown), list(first)) == (SUMMARY_KEYS.split() + extra, ROUND_KEYS.split())
    assert first["request"] == weather("sound", city="成都").exchanges[0].request
    assert first["tool_calls"] == [
        {
            "index": 0,
            "id": "call_1",
            "name": "get_weather",
            "arguments": '{"city": "成都"}',
            "kind": "function",
            "result": '{"degrees": 21}',
        }
    ]
    assert first["tool_runs"] == [
        {
            "name": "get_weather",
            "call_id": "call_1",
            "call_index": 0,
            "capture": "wrapped",
            "input": {"city": "成都"},
            "output": {"degrees": 21},
            "error": None,
            "role": "",
            "lossy": False,
            "finished": True,
            "started_at": "2025-03-01T00:00:01.000+00:00",
            "seconds": 0.02,
        }
    ]


def test_show_puts_a_finding_in_its_round_and_prints_each_call_once(ids):
    printed = calltape("show", ids[1]).stdout
    assert printed.index("Round 1") < printed.index("✗ bad_args") < printed.index("Round 2")
    assert printed.count("[call_1] get_weather(") == 1


def test_recorded_text_stays_text_in_a_terminal(monkeypatch):
    hostile = "[red]x[/] \x1b]0;title\x07\x1b[2J \x9b \u202e \ud800"
    log = chat_log(user(hostile), asks(call(hostile, hostile, hostile)), result("other", hostile), name=hostile)
    [name] = save(log)
    for arguments in (["list"], ["show", name], ["symptoms"], ["show", name, "--json"]):
        printed = calltape(*arguments).stdout
        assert "[red]x[/]" in printed
        assert not set(printed) & set("\x1b\x07\x9b\u202e")
    assert calltape_json("show", name)[0]["question"] == hostile


def test_symptoms_gives_the_table_and_the_problems(ids):
    report = calltape_json("symptoms")
    assert list(report) == ["conversations", "faulty", "symptoms", "problems", "losses"]
    [row], [problem] = report["symptoms"], report["problems"]
    assert (
        " ".join(row) == "symptom conversations certain suspected findings rate first_seen last_seen likely_cause check"
    )
    assert " ".join(problem) == (
        "symptom tool cause conversations certain findings rate first_seen last_seen "
        "message likely_cause remedy examples"
    )
    assert (row["symptom"], row["rate"], problem["examples"]) == ("bad_args", 0.5, [ids[1]])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["loop,bad_args"], 1),
        (["any"], 1),
        (["loop"], 0),
        (["any", "--until", "2025-03-01T12:00Z"], 0),
        (["bad_arg"], 2),
    ],
)
def test_fail_on_makes_a_gate(ids, options, code):
    assert calltape("symptoms", "--fail-on", *options, code=None).returncode == code


def test_a_mute_opens_the_gate_until_it_is_undone(ids):
    key = calltape_json("show", ids[1])[0]["findings"][0]["key"]
    for target in ([ids[1][:8], key], ["--symptom", "bad_args", "--tool", "get_weather"]):
        calltape("mute", *target)
        assert calltape("mute").stdout.split() == target
        calltape("symptoms", "--fail-on", "any", code=0)
        calltape("mute", *target, "--undo")
        calltape("symptoms", "--fail-on", "any", code=1)


def test_what_could_not_be_kept_is_shown(ids):
    with open_store() as store:
        writer.write(store, [loss_packet("a", "the disk was full", 3)])
    assert "Not kept, 3 times: the disk was full." in calltape("list").stderr


@pytest.mark.cold
def test_a_list_of_diagnosed_conversations_imports_no_code_that_records_or_diagnoses(ids, monkeypatch):
    calltape("list")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = calltape("list").stderr
    slow = ("tracer.capture", "tracer.providers", "symptoms.analysis.facts", "dialects.postgresql")
    assert ("tracer.store" in imported, [name for name in slow if name in imported]) == (True, [])


def test_an_empty_store_says_how_to_start():
    assert "calltape run" in calltape("symptoms").stdout
    assert calltape_json("list") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "ffff"], "There is no store"),
        (["list", "--db", "missing.db"], "There is no store"),
        (["list", "--db", "notes.txt"], "is not a calltape store"),
        (["list", "--db", "."], "is a folder"),
        (["list", "--since", "last week"], "--since takes an age"),
        (["mute", "--tool", "x"], "Name one finding"),
        *(([name, "--symptom", "loop,bad_args"], "one symptom") for name in ("list", "export", "replay", "mute")),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, cause):
    Path("notes.txt").write_text("text " * 500)
    done = calltape(*arguments, code=2)
    assert (done.stdout, done.stderr.count("\n"), cause in done.stderr) == ("", 1, True)
    assert list(Path().iterdir()) == [Path("notes.txt")]


def test_an_unknown_id_is_named_with_the_store():
    open_store(create=True).close()
    assert "No conversation in" in calltape("show", "ffff", code=2).stderr


def test_the_help_shows_no_value_after_a_switch():
    for arguments in (["--help"], ["replay", "--help"]):
        assert "bool" not in calltape(*arguments).stdout
