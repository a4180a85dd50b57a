from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from calltape.tracer.cost.report import cost_report, report_of
from calltape.tracer.model import Recording
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import cost_sums, mute_list, queries, retention
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, HOUR, MIDNIGHT, add_part, fill, routed, weather
from tests.support import asks, call, chat_log, result, user

FILTERS = [
    Filter(),
    Filter(model="router"),
    Filter(model="scripted", tag="eu"),
    Filter(since=MIDNIGHT + 5 * HOUR, until=MIDNIGHT + 2 * DAY + 7 * HOUR),
    Filter(user="u1"),
    Filter(user="u0", session="s", since=MIDNIGHT + DAY, model="scripted"),
    Filter(tool="get_weather", tag="eu"),
]


def assert_exact(store):
    diagnoser = Diagnoser(store)
    diagnoser.refresh()
    for where in FILTERS:
        read = cost_report(diagnoser.conversations(queries.ids(store, where)), diagnoser.prices, where.model)
        assert report_of(cost_sums.total(store, where)) == read, where
        assert read.total.dollars


def test_the_sums_are_what_reading_every_conversation_gives_through_growth_mutes_and_deletions(store):
    Path("pyproject.toml").write_text('[tool.calltape.prices]\n"*" = { input = 0.3, output = 7 }\n')
    facts = [
        {"at": MIDNIGHT + 3 * n * HOUR, "user": f"u{n % 2}", "session": "s", "tags": ["eu"] * (n % 3)}
        for n in range(24)
    ]
    ids = fill(store, *((weather if n % 5 else routed)(f"{n}", **each) for n, each in enumerate(facts)))
    turns = [(asks(call(f"c{n}", "get_weather", {"city": "A"})), result(f"c{n}", "sunny")) for n in range(5)]
    fill(store, chat_log(user("Weather?"), *(message for turn in turns for message in turn)))
    growing = routed("growing")
    add_part(store, Recording(growing.id, growing.scope, growing.exchanges[:1]))
    assert_exact(store)
    assert report_of(cost_sums.total(store, Filter())).loops.rounds == 4
    add_part(store, Recording(growing.id, exchanges=growing.exchanges[1:]))
    mute_list.set_problem(store, "loop")
    retention.remove(store, ids[3:9])
    assert_exact(store)


def test_diagnoses_side_by_side_lose_no_sum(store):
    def work(worker):
        for n in range(8):
            fill(store, weather(f"{worker}-{n}"))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert report_of(cost_sums.total(store, Filter())).total.input_tokens == 24 * 800
    assert queries.count(store, Filter(search="porto")) == 24
