import gc
import weakref
from dataclasses import astuple

import pytest

from calltape.tracer.cost.prices import Prices, Rate
from calltape.tracer.cost.report import Loops, cost_report
from calltape.tracer.cost.token_estimate import split_rounds
from calltape.tracer.guard import compaction
from calltape.tracer.jsontext import dumps, loads
from calltape.tracer.model import Exchange, Recording
from calltape.tracer.reader.conversation import read
from calltape.tracer.reader.token_count import estimate
from calltape.tracer.symptoms.engine import Rules
from tests.support import asks, call, chat_log, result, says, user

PRICES = Prices({"scripted": Rate(input=1, output=10)})
SYSTEM = {"role": "system", "content": "Be brief and kind. " * 20}


def trip(cities, text="sunny"):
    log = [SYSTEM, user("What is the weather on my trip?")]
    for n, city in enumerate(cities):
        log += [asks(call(f"c{n}", "get_weather", {"city": city})), result(f"c{n}", f"{city}: {text}")]
    return [*log, says("Mostly sunny.")]


def billed(log, tokens=None, **request):
    """With the input tokens that the provider reported for each round, if any."""
    recording = chat_log(*log, **request)
    for exchange, count in zip(recording.exchanges, tokens or [], strict=False):
        usage = {"prompt_tokens": count, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 100}}
        exchange.body = dumps({**loads(exchange.body), "usage": usage}).decode()
    conversation = read(recording)
    conversation.findings = Rules().diagnose(conversation)
    return conversation


def saved(report):
    return {saving.change: saving.tokens for saving in report.savings}


def test_the_parts_add_up_to_the_providers_count():
    report = cost_report([billed(trip("AB"), [301, 457, 611])], PRICES)
    assert [row.mean.total for row in report.growth] == [301, 457, 611]
    assert report.split.total == report.total.input_tokens == 1369
    assert astuple(report.total) == ("", 3, 0, 0, 1369, 300, 30, pytest.approx(1669 / 1e6))


def test_each_kind_of_text_goes_to_its_own_part():
    short, long = (split_rounds(billed(trip("A", text))) for text in ("sunny", "sunny" + " word" * 1000))
    assert short[0].history == short[0].results == short[1].other == 0
    assert short[0].other == pytest.approx(4 + estimate("What is the weather on my trip?"))
    assert short[0].system == short[1].system == pytest.approx(4 + estimate(SYSTEM["content"]))
    assert [b - a for a, b in zip(astuple(short[1]), astuple(long[1]), strict=True)] == pytest.approx(
        [0, 0, 0, 1000, 0]
    )


def test_chinese_takes_more_tokens_a_character_than_english():
    assert estimate("今天天气很好" * 10) > 3 * estimate("sunny " * 10)


def test_a_picture_is_not_put_down_to_the_definitions():
    picture = user([{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {"url": "data:,"}}])
    [split] = split_rounds(billed([picture, says("Paris.")], [5000]))
    assert split.total == pytest.approx(5000)
    assert split.definitions < 150


def test_history_that_the_server_holds_is_still_paid_for():
    def exchange(n, items, **request):
        output = [{"type": "function_call", "call_id": f"c{n}", "name": "read", "arguments": "{}"}]
        body = dumps({"id": f"r{n}", "status": "completed", "output": output}).decode()
        return Exchange(str(n), "responses", {"input": items, **request}, status=200, body=body)

    def answer(n, text):
        item = {"type": "function_call_output", "call_id": f"c{n}", "output": text}
        return exchange(n + 1, [item], previous_response_id=f"r{n}")

    splits = split_rounds(
        read(Recording("a", exchanges=[exchange(1, "Read."), answer(1, "word " * 999), answer(2, "")]))
    )
    assert 1000 < splits[1].results < splits[2].results


def test_an_unknown_model_shows_tokens_and_no_price():
    report = cost_report([billed(trip("A"), [300, 400], model="our-own"), billed(trip("A"))], PRICES)
    assert {row.model: astuple(row)[1:4] for row in report.models} == {"our-own": (2, 0, 2), "scripted": (2, 2, 2)}
    assert {row.dollars for row in (report.total, *report.models, *report.savings, *report.unused_tools)} == {None}


def test_a_tool_is_unused_only_if_no_conversation_called_it():
    weather, mail = billed(trip("A")), billed([user("Write."), asks(call("c", "send_email", {"to": "a", "body": "b"}))])
    [unused] = cost_report([weather, weather], PRICES).unused_tools
    assert (unused.tool, unused.conversations) == ("send_email", 2)
    both = cost_report([weather, mail], PRICES)
    assert both.unused_tools == []
    assert saved(both).keys() == {"group_tools"}


def test_a_loop_burns_the_rounds_that_only_repeat():
    report = cost_report([billed(trip("BAAA"), [100, 200, 300, 400, 500])], PRICES)
    assert report.loops == Loops(1, 2, 300 + 400 + 20, pytest.approx(900 / 1e6))
    assert cost_report([billed(trip("AAB"))], PRICES).loops == Loops(0, 0, 0, None)


@pytest.mark.parametrize(
    ("change", "compact"),
    [
        ("keep_2_rounds", lambda history: compaction.cut(history, 2).joined()),
        ("keep_3_rounds", lambda history: compaction.cut(history, 3).joined()),
        ("shorten_results", lambda history: compaction.shortened(history, 500)[0]),
    ],
)
def test_a_saving_is_what_compaction_then_saves(change, compact):
    whole = billed(trip("ABCDEF", "sunny and warm " * 300))
    compacted = (billed([*compact(round_.request["messages"]), says("x")]) for round_ in whole.rounds)
    report = cost_report([whole], PRICES)
    expected = report.split.total - sum(split_rounds(one)[-1].total for one in compacted)
    assert saved(report)[change] == pytest.approx(expected, rel=0.02)


def test_late_rounds_share_one_row():
    report = cost_report([billed(trip(map(str, range(40))))], PRICES)
    assert [(row.round, row.conversations) for row in report.growth] == [(n, 1) for n in range(1, 31)]


def test_no_conversation_is_held_on_to():
    class Log(dict):
        """A message that can be watched."""

    def conversations():
        watched = []
        for _ in range(5):
            log = [Log(message) for message in trip("AB")]
            watched.append(weakref.ref(log[1]))
            yield billed(log)
        gc.collect()
        assert [alive() for alive in watched[:3]] == [None] * 3

    assert cost_report(conversations(), PRICES).conversations == 5
