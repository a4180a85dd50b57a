from pathlib import Path

from sqlalchemy import update

from calltape.tracer.model import Recording
from calltape.tracer.reports import symptom_table
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import findings_index, mute_list, queries, tables, writer
from calltape.tracer.store.queries import Filter
from tests.samples import MIDNIGHT, add_part, fill, weather
from tests.support import asks, call, chat_log, result, user


def symptoms(store):
    return {row.symptom: row.conversations for row in symptom_table.symptom_table(store, Filter()).rows}


def test_only_new_or_changed_conversations_are_diagnosed_again(store):
    growing = weather("growing", "id_mismatch")
    add_part(store, Recording(growing.id, growing.scope, growing.exchanges[:1]))
    fill(store, weather("a"), weather("b"))
    diagnoser = Diagnoser(store)
    assert (diagnoser.refresh(), symptoms(store)) == (0, {})
    add_part(store, Recording(growing.id, exchanges=growing.exchanges[1:]))
    assert (diagnoser.refresh(), symptoms(store)) == (1, {"id_mismatch": 1})
    assert symptom_table.symptom_table(store, Filter()).conversations == 3


def test_a_change_of_settings_diagnoses_all_again_and_counts_none_twice(store):
    fill(store, weather("a", "bad_args"), weather("b"))
    Path("pyproject.toml").write_text('[tool.calltape.symptoms]\npolling_tools = ["get_weather"]\n')
    assert Diagnoser(store).refresh() == 2
    assert symptoms(store) == {"bad_args": 1}


def test_a_backlog_is_worked_off_newest_first_with_progress(store):
    writer.add(store, [weather(f"{n}", at=MIDNIGHT + n // 3) for n in range(210)])
    diagnoser, seen = Diagnoser(store), []
    assert diagnoser.refresh(limit=3) == 3
    assert {summary.name for summary in queries.summaries(store, queries.ids(store))} == {"", "207", "208", "209"}
    assert diagnoser.refresh(progress=lambda *counts: seen.append(counts)) == 207
    assert (seen, diagnoser.backlog()) == ([(200, 207), (207, 207)], 0)


def test_a_conversation_that_changes_during_its_diagnosis_stays_in_the_backlog(store):
    writer.add(store, [recording := weather("a")])
    diagnoser = Diagnoser(store)
    [stale] = findings_index.stale(store, diagnoser.use_profile(), 1)
    conversation = diagnoser.conversation(recording.id)
    add_part(store, Recording(recording.id, runs=recording.runs))
    findings_index.save(store, store.profile, [findings_index.Diagnosed(stale, conversation)])
    assert diagnoser.backlog() == 1


def test_a_damaged_conversation_is_marked_and_the_others_are_diagnosed(store):
    writer.add(store, [broken := weather("broken"), weather("b", "bad_args", at=MIDNIGHT + 1)])
    with store.writing() as connection:
        connection.execute(update(tables.spans).where(tables.spans.c.conversation_id == broken.id).values(data=b""))
    assert Diagnoser(store).refresh() == 2
    assert [summary.status for summary in queries.summaries(store, queries.ids(store))] == ["finished", "damaged"]
    assert symptoms(store) == {"bad_args": 1}


def test_a_muted_finding_is_kept_but_not_counted(store):
    first, _ = fill(store, weather("a", "bad_args"), weather("b", "bad_args"))
    diagnoser = Diagnoser(store)
    [finding] = diagnoser.conversation(first).findings
    assert mute_list.set_finding(store, first, finding.key)
    assert not mute_list.set_finding(store, first, finding.key)
    assert (diagnoser.refresh(), symptoms(store)) == (1, {"bad_args": 1})
    assert [each.muted for each in diagnoser.conversation(first).findings] == [True]
    mute_list.set_finding(store, first, finding.key, muted=False)
    assert (diagnoser.refresh(), symptoms(store)) == (1, {"bad_args": 2})


def test_a_muted_problem_covers_later_conversations_and_no_other_problem(store):
    fill(store, weather("a", "bad_args"), weather("b", "id_mismatch"))
    mute_list.set_problem(store, "bad_args", "get_weather")
    mute_list.set_problem(store, "id_mismatch", "send_email")
    fill(store, weather("c", "bad_args"))
    assert symptoms(store) == {"id_mismatch": 1}


def test_a_muted_problem_holds_the_findings_that_narrow_it_down(store):
    wrapper = asks(call("a", "parallel", {"tool_uses": [{"recipient_name": "get_weather"}]}))
    coroutine = [asks(call("a", "get_weather", {"city": "Oslo"})), result("a", "<coroutine object f at 0x7f3a>")]
    fill(store, chat_log("wrapper", user("Hello."), wrapper), chat_log("coroutine", user("Hello."), *coroutine))
    for muted, left in ((True, {}), (False, {"unknown_tool": 1, "bad_result": 1})):
        mute_list.set_problem(store, "unknown_tool", "parallel", "not_offered", muted=muted)
        mute_list.set_problem(store, "tool_error", muted=muted)
        Diagnoser(store).refresh()
        assert symptoms(store) == left
