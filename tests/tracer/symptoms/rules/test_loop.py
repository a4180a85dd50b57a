import pytest

from calltape.tracer.reader.conversation import read
from calltape.tracer.symptoms.rules import loop
from tests.replay.dialects import every_api, log
from tests.support import asks, call, result, says, tool, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, diagnose, exchange, findings, kinds, ran, recorded, steps

STOCK, PRICE, SHIP = ((name, {"sku": "A"}, f"no {name}") for name in ("check_stock", "get_price", "get_shipping"))


def loops(api, *calls, **request):
    return [f for f in findings(api, QUESTION, *steps(*calls), tools=[], **request) if f.symptom == "loop"]


@every_api
def test_the_third_equal_call_is_a_loop_told_once(api):
    assert loops(api, STOCK, STOCK) == []
    [found] = loops(api, *[STOCK] * 5)
    assert (found.cause, found.confidence, found.side, found.round) == ("same_call", "certain", "model", 3)
    assert "rounds 1, 2, 3, 4 and 5" in found.message


@every_api
def test_a_cycle_names_its_tools(api):
    [found] = loops(api, *[STOCK, PRICE, SHIP] * 3)
    assert found.cause == "cycle"
    assert found.remedy.startswith("Say in the descriptions of check_stock, get_price and get_shipping when not")


@every_api
@pytest.mark.parametrize(
    "queries", [("refund policy", "Refund Policy ", "the policy for refund"), ("退款政策", "退款的政策", "退款 政策？")]
)
def test_trivial_rewording_is_the_same_call(api, queries):
    assert kinds(loops(api, *(("search", {"query": query}, "[]") for query in queries))) == [("loop", "reworded_call")]


@pytest.mark.parametrize(
    ("api", "choice"),
    [("chat", "required"), ("responses", {"type": "function", "name": "check_stock"}), ("anthropic", {"type": "any"})],
)
def test_a_tool_choice_left_forced_is_the_host_s_fault(api, choice):
    [found] = loops(api, STOCK, STOCK, STOCK, tool_choice=choice)
    assert (found.cause, found.side) == ("forced_tool_choice", "host")


def test_a_clock_in_the_result_is_no_news():
    stamped = (("check_stock", {}, {"units": 0, "at": f"2025-03-01T10:00:0{n}"}) for n in range(3))
    assert kinds(loops("chat", *stamped)) == [("loop", "same_call")]


@every_api
@pytest.mark.parametrize(
    "calls",
    [
        [("job_status", {"id": 1}, state) for state in ("running", "running", "running", "running", "done")],
        [("查询任务", {"id": 1}, "处理中")] * 4,
        [("list_orders", {"page": page}, "[1]") for page in range(5)],
        [("next_page", {}, f"[{page}]") for page in range(5)],
        [("get_price", {}, output) for output in ("Error: busy", "Error: busy", "Error: busy", "9")],
        [step for n in range(3) for step in (("edit", {"line": n}, "saved"), ("run_tests", {}, f"{3 - n} left"))],
        [("route", {"trip": trip}, "[]") for trip in ("Oslo to Rome", "Rome to Oslo", "Oslo to Rome")],
    ],
    ids=["polling", "polling in Chinese", "paging", "a cursor", "a retry", "checking each step", "the way back"],
)
def test_look_alikes_are_no_loops(api, calls):
    assert loops(api, *calls) == []


@every_api
def test_equal_calls_in_separate_turns_are_no_loop(api):
    assert findings(api, *[QUESTION, asks(OSLO), result("a", "3"), says("3.")] * 3, user("Bye.")) == []


def test_polling_without_end_is_suspected():
    [found] = loops("chat", *[("job_status", {"id": 1}, "running")] * 12)
    assert found.confidence == "suspected"


def test_settings_move_the_threshold_and_excuse_a_tool():
    twice, often = (log("chat", QUESTION, *steps(*[STOCK] * n), tools=[]) for n in (2, 20))
    assert kinds(diagnose(twice, loop_repeats=2)) == [("loop", "same_call")]
    assert diagnose(often, polling_tools=("check_*",)) == []


@every_api
def test_a_host_that_never_appends_the_result_loops(api):
    calls = [call(f"c{n}", "get_weather", {"city": "Oslo"}) for n in range(4)]
    rounds, runs = [exchange(api, [QUESTION], asks(c)) for c in calls], [ran(c, n) for n, c in enumerate(calls, 1)]
    [found] = diagnose(recorded(*rounds, runs=runs))
    assert (found.cause, found.side) == ("history_not_growing", "host")
    assert diagnose(recorded(*rounds)) == [], "sampling one request several times runs nothing"


def test_a_guard_sees_only_the_loop_that_is_going_on():
    def current(*calls):
        return loop.current(read(log("chat", QUESTION, *steps(*calls)[:-1])))

    assert current(STOCK, STOCK, STOCK).tool == "check_stock"
    assert current(STOCK, STOCK, STOCK, PRICE) is None


ANN, BOB = (("send_email", {"to": name, "body": "Hi"}, "sent") for name in ("Ann", "Bob"))
WEATHER = ("get_weather", {"city": "Oslo"}, "3")


def in_one_reply(api, request, *calls):
    made = [call(f"c{n}", name, arguments) for n, (name, arguments, _) in enumerate(calls)]
    results = (result(f"c{n}", output) for n, (*_, output) in enumerate(calls))
    return findings(api, user(request), asks(*made), *results, tools=[])


@every_api
@pytest.mark.parametrize(
    ("calls", "side"),
    [
        ([ANN, BOB, ANN, BOB], "provider"),
        ([ANN, ANN, BOB, BOB], "provider"),
        ([ANN] * 2, "model"),
        ([WEATHER] * 9, "model"),
    ],
)
def test_a_reply_whose_calls_are_all_repeated_is_told_once(api, calls, side):
    [found] = in_one_reply(api, "给他们发邮件。", *calls)
    assert (found.symptom, found.cause, found.side, found.confidence) == ("loop", "doubled_call", side, "suspected")


@pytest.mark.parametrize(
    ("request_", "calls"),
    [
        ("Roll for us.", [("roll_die", {"sides": 6}, "4")] * 2),
        ("Some numbers, please.", [("get_random", {"most": 9}, number) for number in "47"]),
        ("Add two mugs.", [("add_to_cart", {"sku": "mug"}, "added")] * 2),
        ("来两杯拿铁", [("add_to_cart", {"sku": "拿铁"}, "好")] * 2),
        ("Mail each of them twice.", [ANN, BOB, ANN, BOB]),
        ("Check, mail, and check again.", [WEATHER, ANN, WEATHER]),
    ],
)
def test_equal_calls_that_have_a_purpose_are_not_doubled(request_, calls):
    assert in_one_reply("chat", request_, *calls) == []


def test_a_tool_that_draws_at_random_may_be_called_twice():
    draws = asks(*(call(name, "generate_name", {"like": "Ann"}) for name in "ab"))
    tools = [tool("generate_name", "Makes up a name at random.", like={"type": "string"})]
    assert findings("chat", user("Some names, please."), draws, tools=tools) == []


def test_copies_under_one_id_are_the_provider_s_unless_the_program_drops_them():
    [found] = diagnose(recorded(exchange("chat", [QUESTION], asks(OSLO, OSLO))))
    assert (found.cause, found.side, found.confidence) == ("doubled_call", "provider", "certain")
    copy = {**OSLO, "id": "b"}
    history = [QUESTION, asks(OSLO, copy), result("a", "3"), result("b", "3")]
    rounds = exchange("chat", [QUESTION], asks(OSLO, copy)), exchange("chat", history, says("3."))
    assert diagnose(recorded(*rounds, runs=[ran(OSLO, output="3")])) == []
    assert kinds(diagnose(recorded(*rounds, runs=[ran(OSLO), ran(copy)]))) == [("loop", "doubled_call")]


QUERIES = ["snow depth", "winter conditions", "ski report", "piste status"]
HITS = ["The ferry leaves from the second pier every hour.", "The museum is closed on public holidays."]


def searches(queries, name="search_guide"):
    """The hits come in changing order, with other scores and the query's echo."""
    hits = [[{"text": text, "score": n / 7} for text in HITS[:: (-1) ** n]] for n in range(len(queries))]
    return [(name, {"text": query}, {"for": query, "hits": each}) for query, each in zip(queries, hits, strict=True)]


@every_api
def test_a_search_in_other_words_with_the_same_hits_is_a_loop(api):
    [found] = loops(api, *searches(QUERIES))
    assert (found.cause, found.confidence, found.round) == ("reworded_call", "suspected", 3)
    assert "search_guide" in found.remedy


@pytest.mark.parametrize(
    "calls",
    [
        searches(QUERIES[:3]),
        searches(QUERIES, name="translate"),
        [*searches(QUERIES), ("search_guide", {"text": "slopes"}, "The snow is deep.")],
        [("search_guide", {"text": f"room {n}"}, "[]") for n in range(6)],
        [("list_sights", {}, ", ".join(QUERIES)), *(("search_guide", {"text": query}, "[]") for query in QUERIES)],
    ],
    ids=["three tries", "no search", "found at last", "other numbers", "each item of a list"],
)
def test_other_searches_are_no_loop(calls):
    assert loops("chat", *calls) == []


@pytest.mark.parametrize(
    ("calls", "advice"),
    [
        ([("get_price", {}, {"error": "closed"})] * 3, "Make the error of get_price"),
        ([("get_price", {}, "")] * 3, "Have get_price return a sentence"),
        ([ANN] * 3, "refuse a repeat"),
        ([("job_status", {"id": 1}, "running")] * 12, "polling_tools"),
    ],
)
def test_the_remedy_fits_what_the_model_was_sent(calls, advice):
    assert advice in loops("chat", *calls)[0].remedy
