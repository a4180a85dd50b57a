import pytest

from calltape.tracer.model import Action
from tests.replay.dialects import every_api, reply
from tests.support import asks, call, completion, result, says, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, ROME, diagnose, exchange, findings, kinds, ran, recorded

WRAPPED = {"get_weather": {}}


def stopped(message):
    answer = completion(message)
    answer["json"]["choices"][0]["finish_reason"] = "stop"
    return answer


@every_api
def test_a_call_that_is_left_out_of_several_is_named(api):
    [found] = findings(api, QUESTION, asks(OSLO, ROME), result("a", "3"), says("3."), user("Thanks."), says("Bye."))
    assert (found.symptom, found.cause, found.side) == ("ignored_call", "partly_answered", "host")
    assert (found.confidence, found.round, found.call_id) == ("certain", 1, "b")


@every_api
@pytest.mark.parametrize("kept", [[asks(OSLO)], []], ids=["reply kept", "reply dropped"])
def test_the_host_goes_on_without_an_answer(api, kept):
    rounds = exchange(api, [QUESTION], asks(OSLO)), exchange(api, [QUESTION, *kept, user("Hello?")], says("Hi."))
    assert kinds(diagnose(recorded(*rounds))) == [("ignored_call", "unanswered")]
    assert kinds(diagnose(recorded(*rounds, runs=[ran(OSLO, output=3)]))) == [("ignored_call", "result_not_sent")]


@every_api
def test_a_recording_that_merely_ends_on_a_call_is_sound(api):
    assert findings(api, QUESTION, asks(OSLO)) == []
    ending = exchange(api, [QUESTION], asks(OSLO))
    assert diagnose(recorded(ending, explicit=True, ended_at=9, functions=WRAPPED)) == []


def test_a_loop_that_trusts_the_finish_reason_and_returns_is_caught():
    ending = exchange("chat", [QUESTION], stopped(asks(OSLO)))
    [found] = diagnose(recorded(ending, returned=True, functions=WRAPPED))
    assert (found.cause, found.confidence, found.side) == ("finish_reason", "certain", "host")
    assert found.message == 'round 1: the loop returned without running the call "a" to get_weather.'


@every_api
def test_a_loop_that_returns_on_a_call_is_suspected(api):
    ending = exchange(api, [QUESTION], {"json": {**reply(api, asks(OSLO))["json"], "stop_reason": "tool_use"}})
    [found] = diagnose(recorded(ending, returned=True, functions=WRAPPED))
    assert (found.symptom, found.cause, found.confidence) == ("ignored_call", "unanswered", "suspected")
    [found] = diagnose(recorded(ending, returned=True, functions=WRAPPED, runs=[ran(OSLO, output=3)]))
    assert (found.cause, found.confidence) == ("result_not_sent", "suspected")
    assert diagnose(recorded(ending, returned=True)) == [], "an unwrapped function may have run unseen"


def test_a_loop_that_returns_after_only_the_first_of_two_calls_is_suspected():
    ending = exchange("chat", [QUESTION], asks(OSLO, ROME))
    [found] = diagnose(recorded(ending, returned=True, functions=WRAPPED, runs=[ran(OSLO, output=3)]))
    assert (found.cause, found.confidence, found.call_id) == ("partly_answered", "suspected", "b")


def test_a_loop_that_stops_for_a_reason_ignores_nothing():
    def ignored(*rounds, **more):
        return "ignored_call" in dict(kinds(diagnose(recorded(*rounds, returned=True, functions=WRAPPED, **more))))

    first, forced = exchange("chat", [QUESTION], asks(OSLO)), {"type": "function", "function": {"name": "get_weather"}}
    assert ignored(first)
    assert not ignored(first, actions=[Action("x", "max_rounds", round_id="1")])
    assert not ignored(exchange("chat", [QUESTION], stopped(asks(OSLO)), tool_choice=forced))
    assert not ignored(exchange("chat", [QUESTION], asks(call("a", "get_weather", '{"ci'))))
    assert not ignored(exchange("chat", [QUESTION], asks(call("a", "get_weather", {"town": "Oslo"}))))
    capped = exchange("chat", [QUESTION, asks(OSLO), result("a", "3")], asks(ROME))
    assert not ignored(first, capped, runs=[ran(OSLO, output=3)])


def test_a_call_that_the_provider_runs_needs_no_answer():
    searched = {"type": "web_search_call", "id": "w", "action": {"query": "Oslo"}}
    first = exchange("responses", [QUESTION], {"json": {"status": "completed", "output": [searched]}})
    second = exchange("responses", [QUESTION, user("Well?")], says("Cold."))
    assert diagnose(recorded(first, second, returned=True)) == []
