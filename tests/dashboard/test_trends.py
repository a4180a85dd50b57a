import pytest

from calltape.dashboard import trends
from calltape.tracer.store.opening import open_store
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, MIDNIGHT, SECOND, fill, weather


@pytest.mark.parametrize("gap", [SECOND, DAY // 4, 9 * DAY], ids=["one moment", "days", "a year"])
def test_a_trend_counts_everything_and_names_only_a_change_beyond_chance(gap):
    faults = [*["id_mismatch", None] * 10, *["bad_args", "id_mismatch"] * 10]
    with open_store(create=True) as store:
        fill(store, *(weather(f"n{n}", fault, at=MIDNIGHT + n * gap) for n, fault in enumerate(faults)))
        trend = trends.trend(store, Filter())
    symptoms = ["bad_args", "id_mismatch", "loop"]
    assert [trend.of(symptom).sum() for symptom in symptoms] == [10, 20, 0]
    assert [trend.direction(symptom) for symptom in symptoms] == ["rising", "", ""]
    assert len(trend.labels) == len(trend.counts) <= 60
