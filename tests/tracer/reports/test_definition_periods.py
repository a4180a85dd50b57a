import random

import pytest

from calltape.tracer.reports import definition_periods, tool_table
from calltape.tracer.store import rollup_queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, HOUR, MIDNIGHT, SECOND, fill
from tests.tool_history import described, stretch

WHERE = Filter(tool="get_weather")


@pytest.fixture
def local():
    with open_store(create=True) as store:
        yield store


def offer(store, letters, step=SECOND, start=MIDNIGHT, **options):
    """Stores a conversation for each letter, which is the description that it offers."""
    each = (stretch(described(letter), start + n * step, idle=1, **options) for n, letter in enumerate(letters))
    fill(store, *(recording for [recording] in each))


def history(store, where=WHERE):
    """Gives each period's description and conversations, the latest first."""
    [row] = tool_table.tools(store, where)
    return " ".join(
        tool_table.definition(store, row.name, period.version).description
        + str(definition_periods.figures_of(store, where, row, period).use.conversations)
        for period in definition_periods.periods(store, where)
    )


@pytest.mark.parametrize("step", [1000, 7 * HOUR, 2 * DAY])
def test_a_version_that_came_back_has_a_period_of_its_own(store, step):
    offer(store, "AAABBAABC", step, MIDNIGHT + 123)
    assert history(store) == "C1 B1 A2 B2 A3"


def test_versions_that_run_side_by_side_have_one_period_each(local):
    letters = random.Random(1).choices("AB", [4, 1], k=80)
    offer(local, [*letters, "A"], HOUR)
    assert history(local) == f"A{letters.count('A') + 1} B{letters.count('B')}"


def test_a_rollback_shows_through_the_overlap_of_a_gradual_release(local):
    offer(local, "A" * 10 + "BABAABAB" + "B" * 20 + "ABABBABA" + "A" * 5)
    assert history(local) == "A9 B28 A14"


def test_the_periods_are_those_of_the_filter(local):
    offer(local, "AAA", 2 * SECOND)
    offer(local, "BB", 2 * SECOND, MIDNIGHT + SECOND, model="other")
    assert history(local, Filter(tool="get_weather", model="scripted")) == "A3"
    assert history(local, Filter(tool="get_weather", since=MIDNIGHT + 2 * SECOND)) == "A1 B1 A1"


def test_single_conversations_are_read_only_for_the_latest_days_on_which_versions_overlap(local, monkeypatch):
    days, offers = [], rollup_queries.offers
    monkeypatch.setattr(definition_periods, "_MOST_READ", 4)
    monkeypatch.setattr(rollup_queries, "offers", lambda *given: days.append(given[1].since) or offers(*given))
    offer(local, "ABAB" * 3 + "ABBA" + "AAAA", 6 * HOUR)
    assert history(local).startswith("A5 B")
    assert days == [MIDNIGHT + 3 * DAY]
