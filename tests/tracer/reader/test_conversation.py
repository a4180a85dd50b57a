"""Which round continues which, and which result and run belong to which call."""

import copy

from calltape.tracer.model import Action, ToolRun
from calltape.tracer.reader.conversation import read
from tests.replay.dialects import every_api, log, reply
from tests.support import asks, chat_log, result, says, user
from tests.tracer.symptoms.scenes import OSLO, QUESTION, REFUSAL, ROME, exchange, recorded

ANSWERED = [QUESTION, asks(OSLO), result("a", "3")]


def links(*exchanges):
    return [(round_.follows, round_.resends) for round_ in read(recorded(*exchanges)).rounds]


@every_api
def test_interleaved_histories_are_kept_apart_though_their_ids_are_equal(api):
    other = [user("And in Rome?"), asks({**ROME, "id": "a"}), result("a", "9")]
    asked = [exchange(api, history[:1], history[1]) for history in (ANSWERED, other)]
    answered = [exchange(api, history, says("So.")) for history in (ANSWERED, other)]
    assert links(*asked, *answered) == [(None, None), (None, None), (1, None), (2, None)]


@every_api
def test_a_retry_resends_and_a_trimmed_history_still_follows(api):
    first, refused = exchange(api, [QUESTION], asks(OSLO)), exchange(api, ANSWERED, REFUSAL)
    trimmed = exchange(api, [asks(ROME), result("b", "9")], says("So."))
    assert links(first, refused, exchange(api, ANSWERED, asks(ROME)), trimmed) == [
        (None, None),
        (1, None),
        (1, 2),
        (3, None),
    ]


def test_a_history_that_the_server_holds_follows_by_id():
    first = exchange("responses", [QUESTION], reply("responses", asks(OSLO), id="r1"))
    other = exchange("responses", [user("Hi.")], reply("responses", says("Hi."), id="r2"))
    assert links(first, other, exchange("responses", ANSWERED[2:], says("3."), previous_response_id="r1"))[2][0] == 1


@every_api
def test_a_misaddressed_result_still_finds_its_call_and_gives_an_inferred_run(api):
    [round_] = read(log(api, QUESTION, asks(OSLO, ROME), result("b", "9"), result("x", "3"))).rounds
    assert [(run.call_id, run.input, run.output, run.capture) for run in round_.tool_runs] == [
        ("a", {"city": "Oslo"}, "3", "inferred"),
        ("b", {"city": "Rome"}, "9", "inferred"),
    ]


def test_runs_without_ids_find_their_calls_by_arguments_and_the_recording_is_unchanged():
    runs = [ToolRun(city, "get_weather", input={"city": city}) for city in ("Rome", "Oslo", "Rome")]
    runs.append(ToolRun("unasked", "send_email"))
    recording = recorded(exchange("chat", [QUESTION], asks(OSLO, ROME)), runs=runs, actions=[Action("x", "timeout")])
    before = copy.deepcopy(recording)
    [round_] = read(recording).rounds
    assert [run.call_id for run in round_.tool_runs] == ["b", "a", "b", None]
    assert (round_.actions, recording) == (before.actions, before)


def test_a_turn_is_titled_with_its_own_question_and_a_whole_chat_with_its_first():
    chat = chat_log(user("Hi"), says("Hello."), user("Is it raining?"), says("No."))
    assert read(chat).question == "Hi"
    del chat.exchanges[0]
    assert (read(chat).question, read(chat).opening) == ("Is it raining?", "Hi")
