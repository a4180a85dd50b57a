"""Readers with different settings share a store, and each gets its own findings."""

import time
from pathlib import Path

import pytest
from sqlalchemy import select, update

from calltape.tracer.errors import StoreError
from calltape.tracer.reports import symptom_table
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import disk_space, mute_list, profiles, queries, retention, tables, writer
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, HOUR, fill, weather, write_rule_that_always_fires
from tests.support import calltape


def seen_by(reader):
    """The counts, and the list, with nothing diagnosed anew."""
    store = reader.store
    listed = [finding.symptom for each in queries.summaries(store, queries.ids(store)) for finding in each.findings]
    counts = {row.symptom: row.conversations for row in symptom_table.symptom_table(store, Filter()).rows}
    assert counts == {name: listed.count(name) for name in listed}
    assert counts == {name: queries.count(store, Filter(symptom=name)) for name in listed}
    return counts


def test_two_readers_keep_their_own_findings_through_writes_mutes_and_deletions(store):
    plain = Diagnoser(store)
    write_rule_that_always_fires()
    with open_store() as other:
        strict = Diagnoser(other)

        def refreshed():
            return [reader.refresh() for reader in (plain, strict)], seen_by(plain), seen_by(strict)

        writer.add(store, [faulty := weather("a", "bad_args"), weather("b")])
        assert refreshed() == ([2, 2], {"bad_args": 1}, {"bad_args": 1, "always": 2})
        assert refreshed()[0] == [0, 0]
        writer.add(store, [weather("c")])
        assert refreshed() == ([1, 1], {"bad_args": 1}, {"bad_args": 1, "always": 3})
        mute_list.set_problem(store, "bad_args")
        assert refreshed() == ([1, 1], {}, {"always": 3})
        retention.remove(store, [faulty.id])
        assert refreshed() == ([0, 0], {}, {"always": 2})


def profiles_with_rows(store):
    with store.reading() as connection:
        kept = (tables.tallies, tables.ledger_sums, tables.postings, *tables.DERIVED)
        found = [set(connection.scalars(select(table.c.profile))) for table in kept]
        assert all(each == found[0] for each in found)
        return found[0]


def age(store, profile, by):
    with store.writing() as connection:
        aged = update(tables.profiles).where(tables.profiles.c.id == profile)
        connection.execute(aged.values(used_at=time.time_ns() - by))


def test_profiles_that_have_gone_out_of_use_are_removed_and_can_come_back(store):
    fill(store, *(weather(f"{n}", "bad_args", tags=["x"], user="kim") for n in range(60)))
    first, made = Diagnoser(store), [store.profile]
    for n in range(4):
        Path("pyproject.toml").write_text(f'[tool.calltape.symptoms]\npolling_tools = ["tool{n}"]\n')
        Diagnoser(store).refresh()
        made.append(store.profile)
    assert profiles_with_rows(store) == set(made)
    for profile, by in zip(made, [5 * HOUR, 4 * HOUR, 3 * HOUR, 2 * HOUR], strict=False):
        age(store, profile, by)
    profiles.retire_unused(store)
    assert profiles_with_rows(store) == set(made[2:])
    age(store, made[2], 8 * DAY)
    assert (first.refresh(), seen_by(first)) == (60, {"bad_args": 60})
    assert profiles_with_rows(store) == {*made[3:], store.profile}


def test_pruning_by_size_drops_other_findings_before_any_recording_and_their_reader_notices():
    with open_store(create=True) as store:
        fill(store, *(weather(f"{n}", "bad_args") for n in range(200)))
        needed = disk_space.size(store)
        for n in range(3):
            Path("pyproject.toml").write_text(f'[tool.calltape.symptoms]\npolling_tools = ["tool{n}"]\n')
            (last := Diagnoser(store)).refresh()
        Path("pyproject.toml").unlink()
        assert disk_space.size(store) > 1.5 * needed
        calltape("prune", "--max-size", f"{needed}B", "--yes")
        with pytest.raises(StoreError, match="pruned"):
            symptom_table.symptom_table(store, Filter())
        assert (Diagnoser(store).refresh(), last.refresh(), seen_by(last)) == (0, 200, {"bad_args": 200})
