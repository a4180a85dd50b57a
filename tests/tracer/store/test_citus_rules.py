"""No Citus runs here, so the statements that the store sends to PostgreSQL are held to the rules that Citus sets."""

import re

import pytest
from sqlalchemy import Engine, event

from calltape.tracer.reports import cross_conversation, symptom_table
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import cost_sums, health, mute_list, profiles, queries, retention, rollup_queries, text_index
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.tables import metadata
from tests.samples import DAY, MIDNIGHT, fill, weather

SHARED = {"blobs", "passages"}  # they lie by their own hashes, apart from any conversation
LOCK_OF_ONE = r"SELECT conversations.id FROM conversations WHERE conversations.id = %\(\w+\)s(::\w+)? FOR UPDATE"
# Citus runs such a query by itself, and sends its result to the nodes.
RUN_APART = (
    r"AS MATERIALIZED \((SELECT passages.hash AS hash FROM passages WHERE passages.words @@ CAST\(\S+ AS tsquery\))\)"
)


def tables_in(statement):
    return set(re.findall(r"(?:FROM|JOIN|INTO|UPDATE|USING|,) (\w+)\b(?!\.)", statement)) & set(metadata.tables)


def broken_rule(statement):
    if re.search(r"FOR (NO KEY |KEY )?(UPDATE|SHARE)", statement) and not re.fullmatch(LOCK_OF_ONE, statement):
        return "A row lock names one conversation."
    named = tables_in(re.sub(RUN_APART, "", statement))
    if named & SHARED and len(named) > 1 and not statement.startswith("VACUUM"):
        return "No statement joins shared content with another table."
    return None


@pytest.fixture
def sent():
    statements = set()

    def note(connection, cursor, statement, *rest):
        statements.add(" ".join(statement.split()))

    event.listen(Engine, "before_cursor_execute", note)
    yield statements
    event.remove(Engine, "before_cursor_execute", note)


def test_every_statement_keeps_to_the_rules(postgres, sent, monkeypatch):
    with open_store(postgres.new_database(), create=True) as store:
        sent.clear()  # the tables are made before they are distributed
        ids = fill(
            store, *(weather(f"{n}", "bad_args", at=MIDNIGHT + n * DAY, user="kim", tags=["x"]) for n in range(6))
        )
        mute_list.set_problem(store, "bad_args", "get_weather", "enum")
        Diagnoser(store).refresh()
        for where in (Filter(), Filter(MIDNIGHT + 1, None, "scripted", "get_weather", "x", user="kim")):
            symptom_table.problems(store, where)
            cross_conversation.patterns(store, where)
            cost_sums.total(store, where)
            rollup_queries.offers(store, where)
        for few in (500, 0):
            monkeypatch.setattr(text_index, "_FEW", few)
            assert queries.best_first(store, Filter(search="weather porto"))
        assert list(health.faults(store)) == []
        retention.remove(store, retention.with_descendants(store, ids[:1]))
        profiles.use(store, "other settings")
        profiles.keep_one(store, "other settings")
        assert retention.shrink(store, 1) == 5
    assert set().union(*map(tables_in, sent)) >= set(metadata.tables) - {"losses"}
    assert any("FOR UPDATE" in statement for statement in sent)
    assert {statement: rule for statement in sent if (rule := broken_rule(statement))} == {}


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT conversations.id FROM conversations WHERE conversations.id IN (%(a)s, %(b)s) FOR UPDATE",
        "DELETE FROM blobs WHERE NOT (EXISTS (SELECT * FROM links WHERE links.blob = blobs.hash))",
        "SELECT sum(length(blobs.data)) FROM blobs JOIN links ON links.blob = blobs.hash",
        "SELECT 1 FROM postings, passages WHERE postings.passage = passages.hash",
    ],
)
def test_a_statement_that_citus_refuses_would_be_noticed(statement):
    assert broken_rule(statement)
