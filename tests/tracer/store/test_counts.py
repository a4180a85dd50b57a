"""A count is the length of the list, whether it comes from the totals or from the rows."""

from itertools import product

from sqlalchemy import Engine, event

from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import mute_list, queries, writer
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, MIDNIGHT, fill, routed, untimed, weather
from tests.support import chat_log, says, user

FINDINGS = [
    {},
    {"counted": True},
    {"faulty": True},
    {"faulty": False, "counted": True},
    {"certain": True},
    {"suspected": True},
    {"symptom": "bad_args"},
    {"symptom": "bad_args", "suspected": True},
    {"symptom": "no_trigger", "suspected": True},
    {"symptom": "bad_args", "cause": "not_in_enum"},
    {"symptom": "bad_args", "muted": True},
]
SCOPES = [
    {},
    {"tool": "get_weather"},
    {"tool": "send_email"},
    {"tool": "send_email", "offers": True},
    {"model": "router"},
    {"model": "scripted", "tag": "eu"},
    {"timed": True},
    {"since": MIDNIGHT + DAY},
    {"user": "kim"},
    {"search": "Lima"},
]


def test_a_count_is_the_length_of_its_list(store):
    missed = chat_log(user("What is the weather in Lima today?"), says("I don't have live weather data, sorry."))
    muted, *_ = fill(
        store,
        weather("muted", "bad_args"),
        weather("a", "bad_args", tags=["eu"], user="kim"),
        weather("b", "id_mismatch", at=MIDNIGHT + DAY, tags=["eu"]),
        weather("sound", city="Lima"),
        weather("fork", "bad_args", source="fork"),
        routed("routed", "bad_args"),
        untimed(weather("untimed", "bad_args")),
        missed,
    )
    mute_list.set_finding(store, muted, next(queries.summaries(store, [muted])).findings[0].key)
    Diagnoser(store).refresh()
    writer.add(store, [weather("waiting")])
    for finding, scope in product(FINDINGS, SCOPES):
        where = Filter(**finding, **scope)
        assert queries.count(store, where) == len(queries.ids(store, where)), where
    assert [queries.count(store, Filter(**finding)) for finding in FINDINGS[:6]] == [9, 7, 5, 2, 4, 1]


def test_the_count_of_a_symptom_reads_only_totals(store):
    fill(store, weather("a", "bad_args"))
    sent = []

    def note(connection, cursor, statement, *rest):
        sent.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        assert queries.count(store, Filter(symptom="bad_args", tool="get_weather", certain=True)) == 1
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert ("tallies" in " ".join(sent), "marks" in " ".join(sent)) == (True, False)
