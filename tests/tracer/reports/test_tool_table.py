from calltape.tracer.reports import tool_table
from calltape.tracer.reports.cross_conversation import patterns
from calltape.tracer.store.queries import Filter
from tests.samples import DAY, MIDNIGHT, fill, weather
from tests.support import EMAIL, WEATHER, asks, call, chat_log, result, says, tool, user
from tests.tool_history import VAGUE, stretch


def only_version(store, name="get_weather"):
    [row] = tool_table.tools(store, Filter(tool=name))
    [version] = row.versions
    return version


def calls(*arguments, **request):
    """A conversation with a round for each call."""
    rounds = [(asks(call(f"c{n}", "get_weather", each)), result(f"c{n}", "sunny")) for n, each in enumerate(arguments)]
    return chat_log(user("Weather?"), *(message for pair in rounds for message in pair), says("Sunny."), **request)


def test_a_tool_has_figures_for_each_version_of_its_definition(store):
    fill(store, *stretch(WEATHER, MIDNIGHT, sound=3), *stretch(VAGUE, MIDNIGHT + DAY, sound=1, faulty=1))
    [row] = tool_table.tools(store, Filter())
    assert (row.offered, row.use.calls, row.faulty, row.use.errors, row.mean_seconds) == (5, 5, 1, 0, 0.02)
    assert [entry.rate("bad_args") for entry in row.versions] == [(0, 3, "call"), (1, 2, "call")]
    assert [tool_table.definition(store, row.name, entry.version).raw for entry in row.versions] == [WEATHER, VAGUE]


def test_a_fault_of_a_call_is_a_share_of_the_calls_and_a_call_counts_once(store):
    twice_wrong = calls({"units": "kelvin"}, {"city": "A", "units": "kelvin"}, {"city": "B"})
    fill(store, twice_wrong, weather("ids", "id_mismatch"), *stretch(WEATHER, MIDNIGHT, idle=5))
    version = only_version(store)
    assert version.symptoms["bad_args"].findings == 3
    assert [version.rate("bad_args"), version.rate("id_mismatch")] == [(2, 4, "call"), (1, 4, "call")]


def test_a_loop_is_a_share_of_the_conversations_that_use_the_tool_and_a_missed_call_of_all_that_offer_it(store):
    forced = {"type": "function", "function": {"name": "get_weather"}}
    missed = chat_log(user("Weather?"), says("No."), name="missed", tool_choice=forced)
    fill(store, calls(*[{"city": "A"}] * 4), missed, *stretch(WEATHER, MIDNIGHT, sound=1, idle=5))
    version = only_version(store)
    assert [version.rate("loop"), version.rate("no_trigger")] == [(1, 3, "conversation"), (1, 8, "conversation")]


def test_a_finding_about_no_call_is_not_counted_in_calls(store):
    fill(store, calls({"city": "A"}, {"city": "B"}, tools=[tool("get_weather", "Weather.", city={"type": "text"})]))
    assert only_version(store).rate("bad_args") == (1, 1, "conversation")


def test_a_tool_that_is_called_more_often_has_no_jump_in_its_rate(store):
    rarely = stretch(WEATHER, MIDNIGHT, sound=4, faulty=6, idle=60)
    fill(store, *rarely, *stretch(VAGUE, MIDNIGHT + DAY, sound=8, faulty=12))
    assert patterns(store, Filter()) == []


def test_a_jump_shows_though_the_tool_is_called_less_often(store):
    fill(store, *stretch(WEATHER, MIDNIGHT, sound=28, faulty=2), *stretch(VAGUE, MIDNIGHT + DAY, faulty=6, idle=44))
    [jump] = patterns(store, Filter())
    assert "from 6.7% to 100.0% of calls" in jump.message
    assert (jump.conversations, jump.among) == (6, 6)


def test_a_tool_that_is_called_outside_the_filter_is_not_never_called(store):
    fill(store, *(weather(f"{n}") for n in range(30)))
    assert [problem.tool for problem in patterns(store, Filter(model="scripted"))] == [EMAIL["function"]["name"]]
    fill(store, chat_log(user("Write."), asks(call("c", "send_email", {"to": "a", "body": "b"})), model="other"))
    assert patterns(store, Filter(model="scripted")) == []
