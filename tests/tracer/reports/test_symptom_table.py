import random
from collections import Counter
from dataclasses import replace
from datetime import date

from calltape.tracer.reports import symptom_table, tool_table
from calltape.tracer.reports.cross_conversation import patterns
from calltape.tracer.reports.symptom_table import Day
from calltape.tracer.store import mute_list, queries, retention
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, HOUR, MIDNIGHT, fill, routed, untimed, weather
from tests.support import WEATHER
from tests.tool_history import VAGUE


def batch(label, healthy, faulty, start, **options):
    faults = [None] * healthy + ["bad_args"] * faulty
    return [
        weather(f"{label}{n}", fault, at=start + n, **{"tools": [WEATHER], **options}) for n, fault in enumerate(faults)
    ]


def test_of_two_symptoms_as_common_the_cause_comes_first(store):
    refused = weather("refused", "id_mismatch")
    refused.exchanges[1].status = 400
    refused.exchanges[1].body = '{"error": {"message": "No tool message answers the tool_call_id call_1."}}'
    fill(store, refused)
    assert [row.symptom for row in symptom_table.symptom_table(store, Filter()).rows] == ["id_mismatch", "api_error"]


def test_the_symptom_table_equals_a_plain_count_under_any_filter(store):
    chance = random.Random(7)
    facts = [
        (
            chance.choice([None, "bad_args", "id_mismatch"]),
            MIDNIGHT + chance.randrange(120) * HOUR,
            chance.choice("ab"),
            chance.sample("xyz", chance.randrange(3)),
        )
        for _ in range(80)
    ]
    ids = fill(store, *(weather(f"{n}", fault, at=at, model=m, tags=t) for n, (fault, at, m, t) in enumerate(facts)))
    retention.remove(store, ids[60:])
    for _ in range(60):
        since, until = (chance.choice([None, MIDNIGHT + chance.randrange(-2, 22) * 6 * HOUR]) for _ in range(2))
        where = Filter(
            since, until, chance.choice(["", "a"]), chance.choice(["", "get_weather"]), chance.choice(["", "x"])
        )
        left = Counter(
            fault
            for fault, at, model, tags in facts[:60]
            if (since or 0) <= at < (until or 2**62) and where.model in ("", model) and where.tag in ("", *tags)
        )
        table = symptom_table.symptom_table(store, where)
        assert (table.conversations, table.faulty) == (left.total(), left.total() - left.pop(None, 0)), where
        assert {row.symptom: row.conversations for row in table.rows} == left, where
        assert sum(day.conversations for day in symptom_table.days(store, where)) == table.conversations, where


def test_days_give_the_trend_and_leave_forks_out(store):
    later = weather("c", "id_mismatch", at=MIDNIGHT + 2 * DAY)
    fill(store, weather("a"), weather("b", "bad_args"), later, weather("d", "bad_args", source="fork"))
    assert symptom_table.days(store, Filter()) == [
        Day(date(2025, 3, 1), 2, 1, {"bad_args": 1}),
        Day(date(2025, 3, 3), 1, 1, {"id_mismatch": 1}),
    ]


def test_findings_group_into_problems_with_examples(store):
    ids = fill(store, *batch("a", 4, 5, MIDNIGHT), weather("b", "id_mismatch"))
    first, second = symptom_table.problems(store, Filter())
    assert (first.symptom, first.tool, first.conversations, first.rate) == ("bad_args", "get_weather", 5, 0.5)
    assert (first.first_seen, first.last_seen, first.examples) == (MIDNIGHT + 4, MIDNIGHT + 8, ids[8:5:-1])
    assert "celsius" in first.message
    assert "metric" in first.remedy + first.message
    assert queries.ids(store, second.where) == ids[9:]


def test_a_tool_that_is_often_offered_and_never_called_is_a_problem(store):
    fill(store, *(weather(f"{n}") for n in range(29)))
    assert patterns(store, Filter()) == []
    fill(store, weather("one more"))
    [problem] = patterns(store, Filter())
    assert problem.message == "send_email was offered in 30 conversations and never called."
    assert len(problem.examples) == 3
    mute_list.set_problem(store, problem.symptom, problem.tool, problem.cause)
    assert patterns(store, Filter()) == []


def test_a_rate_that_jumps_with_a_new_definition_or_model_is_a_problem(store):
    fill(store, *batch("a", 39, 1, MIDNIGHT), *batch("b", 20, 20, MIDNIGHT + DAY, tools=[VAGUE], model="new"))
    found = {problem.cause: problem for problem in patterns(store, Filter())}
    assert (
        found["model_changed"].message
        == "bad_args went from 2.5% to 50.0% when the model changed from scripted to new."
    )
    assert found["definition_changed"].message.startswith("bad_args on get_weather went from 2.5% to 50.0%")
    assert [queries.count(store, problem.where) for problem in found.values()] == [20, 20]


def test_chance_and_models_that_run_side_by_side_are_no_jump(store):
    fill(store, *batch("a", 18, 2, MIDNIGHT), *batch("b", 14, 6, MIDNIGHT + DAY, tools=[VAGUE]))
    assert patterns(store, Filter()) == []
    fill(store, *batch("c", 0, 20, MIDNIGHT + HOUR, model="other", tools=[WEATHER]))
    assert "model_changed" not in {problem.cause for problem in patterns(store, Filter())}


def test_a_cause_ranks_above_its_effect(store):
    refused = weather("a", "id_mismatch")
    refused.exchanges[1].status, refused.exchanges[1].body = 400, '{"error": {"message": "No result for a call."}}'
    fill(store, refused)
    assert [problem.symptom for problem in symptom_table.problems(store, Filter())] == ["id_mismatch", "api_error"]


def test_the_order_of_an_import_is_no_change_of_model_or_definition(store):
    fill(store, *map(untimed, batch("a", 39, 1, 0)))
    fill(store, *map(untimed, batch("b", 20, 20, 0, tools=[VAGUE], model="new")))
    assert patterns(store, Filter()) == []


def test_a_model_is_counted_by_its_own_rounds(store):
    both, alone = fill(store, routed("both", "bad_args"), weather("alone", at=MIDNIGHT + HOUR))

    def counted(model, **more):
        where = Filter(model=model, **more)
        table = symptom_table.symptom_table(store, where)
        faulty = queries.ids(store, replace(where, symptom="bad_args"))
        calls = sum(row.use.calls for row in tool_table.tools(store, where))
        return table.conversations, table.faulty, calls, queries.ids(store, where), faulty

    for period in ({}, {"until": MIDNIGHT + 2 * HOUR}):
        assert counted("", **period) == counted("scripted", **period) == (2, 1, 2, [alone, both], [both])
        assert counted("router", **period) == (1, 0, 0, [both], [])
    assert counted("scripted", until=MIDNIGHT + HOUR) == (1, 1, 1, [both], [both])
    assert queries.choices(store)["model"] == ["scripted", "router"]


def test_a_change_of_the_main_model_shows_behind_a_router(store):
    fill(store, *(routed(f"a{n}", at=MIDNIGHT + n, model="old") for n in range(30)))
    fill(store, *(routed(f"b{n}", "bad_args", at=MIDNIGHT + DAY + n, model="new") for n in range(20)))
    [jump] = [problem for problem in patterns(store, Filter()) if problem.cause == "model_changed"]
    assert jump.message == "bad_args went from 0.0% to 100.0% when the model changed from old to new."
