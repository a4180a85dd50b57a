"""Unmarked programs whose history a server holds, through the real SDKs: one conversation, and no false finding."""

from contextlib import suppress

import anthropic
import openai
import pytest

from calltape import tracer
from calltape.tracer.capture import lifecycle
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from tests.held import (
    ANSWER,
    CLAUDE_TOOL,
    GPT_TOOL,
    QUESTION,
    TEXT,
    after,
    answer,
    call,
    events,
    message,
    output,
    refusal,
    response,
    says,
    turn,
    use,
)

pytestmark = pytest.mark.usefixtures("recording")
GPT = {"model": "gpt", "tools": [GPT_TOOL]}
CLAUDE = {"model": "claude", "max_tokens": 100}
WAIT = {"type": "wait_20261101", "name": "wait"}
SUMMARY = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA-summary"}


@pytest.fixture
def gpt(model):
    return openai.OpenAI(base_url=f"{model.url}/v1", max_retries=0)


@pytest.fixture
def claude(model):
    return anthropic.Anthropic(base_url=model.url, max_retries=0)


def recorded():
    """The one conversation that the program has had."""
    lifecycle.stop()
    with open_store(None) as store:
        (conversation,) = Diagnoser(store).conversations(queries.ids(store, queries.Filter()))
    return conversation


def outline(conversation):
    """Which round each one follows, and the findings."""
    found = [(each.symptom, each.cause, each.confidence) for each in conversation.findings]
    return [round_.follows for round_ in conversation.rounds], found


def runner(claude, **options):
    @anthropic.beta_tool
    def get_weather(city: str) -> str:
        """Weather in a city."""
        return f"3 C in {city}"

    return claude.beta.messages.tool_runner(**CLAUDE, tools=[get_weather], messages=[QUESTION], **options)


def test_a_thread_holds_the_tools_and_the_prompt(model, claude):
    model.queue = [message(1, use(1)), message(2, use(2, "getWeather")), message(3, TEXT)]
    with pytest.warns(UserWarning, match="getWeather"):
        runner(claude, system="Be brief.").until_done()
    assert "tools" not in model.seen[1]
    conversation = recorded()
    follows, found = outline(conversation)
    assert (follows, found[0]) == ([None, 1, 2], ("unknown_tool", "not_offered", "certain"))
    assert {(each.system, each.tools[0].name) for each in conversation.rounds} == {("Be brief.", "get_weather")}


@pytest.mark.parametrize(
    ("place", "code", "follows"),
    [(0, "thread_unsupported_request", [None, None, 2, 3]), (2, "thread_not_found", [None, 1, 2, 2])],
)
def test_a_refused_thread_that_the_sdk_gets_over_is_no_fault(model, claude, place, code, follows):
    model.queue = [message(1, use(1)), message(2, use(2)), message(3, TEXT)]
    model.queue.insert(place, refusal("No thread.", details={"error_code": code}))
    runner(claude).until_done()
    assert outline(recorded()) == (follows, [])


def test_the_runner_compacts(model, claude):
    summary = {"type": "compaction", "content": "It is cold in Oslo."}
    model.queue = [message(1, use(1)), message(2, summary, stop_reason="compaction")]
    model.queue += [message(3, use(2)), message(4, TEXT)]
    running = runner(claude)
    for reply in running:
        if reply.id == "msg_1":
            running.compact_before_next_turn()
    assert outline(recorded()) == ([None, 1, 2, 3], [])


def test_a_paused_turn_has_its_results_after_its_last_reply(model, claude):
    model.queue = [message(1, use(1), stop_reason="pause_turn"), message(2, use(2)), message(3, TEXT)]
    create = claude.beta.messages.create
    create(**CLAUDE, tools=[CLAUDE_TOOL], messages=[QUESTION], thread={"type": "create"})
    create(**CLAUDE, messages=[], thread=after(1))
    create(**CLAUDE, messages=[turn("user", answer(1), answer(2))], thread=after(2))
    assert outline(recorded()) == ([None, 1, 2], [])


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    ("last", "found"),
    [
        ([answer(1, status="completed")], []),
        ([answer(1, "halfway", status="running"), answer(1)], []),
        ([answer(1, "station 7", status="failed")], ["tool_error"]),
        ([answer(1), answer(1)], ["id_mismatch"]),
        ([answer(7)], ["id_mismatch"]),
    ],
)
def test_a_running_call_takes_later_results(model, claude, threaded, last, found):
    replies = [use(1), use(2, "wait", {}), {"type": "text", "text": "That is all."}]
    model.queue = [message(number, block) for number, block in enumerate(replies, 1)]
    history, first = [QUESTION], {"tools": [CLAUDE_TOOL, WAIT]}
    claude.beta.messages.create(**CLAUDE, **first, messages=history)
    for number, results in enumerate([[answer(1, "started", status="running")], [answer(2, "done"), *last]], 1):
        history = [*history, turn("assistant", replies[number - 1]), turn("user", *results)]
        request = {"messages": history[-1:], "thread": after(number)} if threaded else {"messages": history, **first}
        claude.beta.messages.create(**CLAUDE, **request)
    conversation = recorded()
    assert [each.symptom for each in conversation.findings] == found
    assert conversation.rounds[0].results[0].text == last[-1]["content"]


def test_tools_come_and_go_in_a_thread(model, claude):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CLAUDE_TOOL}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}}
    model.queue = [message(number, use(number)) for number in (1, 2, 3)]
    create, clock = claude.beta.messages.create, {**CLAUDE_TOOL, "name": "get_time"}
    create(**CLAUDE, tools=[clock], messages=[QUESTION, turn("system", added)], thread={"type": "create"})
    create(**CLAUDE, messages=[turn("user", answer(1))], thread=after(1))
    create(**CLAUDE, messages=[turn("user", answer(2)), turn("system", removed)], thread=after(2))
    conversation = recorded()
    assert [len(each.tools) for each in conversation.rounds] == [2, 2, 1]
    assert outline(conversation)[1] == [("unknown_tool", "withdrawn", "certain")]


def test_a_toolset_has_only_the_calls_that_name_it(model, claude):
    model.queue = [message(1, use(1, "get_weather", {}, toolset_name="browser"), use(2, "scroll", {}))]
    tools = [CLAUDE_TOOL, {"type": "browser_toolset_20260801"}]
    claude.beta.messages.create(**CLAUDE, tools=tools, messages=[QUESTION])
    assert [(each.symptom, each.tool) for each in recorded().findings] == [("unknown_tool", "scroll")]


def test_a_background_response_is_one_round(model, gpt):
    @tracer.tool
    def get_weather(city):
        return "3 C, clear"

    model.queue = [response(1, status="queued"), response(1, status="in_progress"), refusal("Busy.", 503)]
    model.queue += [response(1, call()), response(2, says())]
    gpt.responses.create(**GPT, input=[QUESTION], background=True)
    for _ in range(3):
        with suppress(openai.InternalServerError):
            gpt.responses.retrieve("resp_1")
    gpt.responses.create(**GPT, input=[output(1, get_weather("Oslo"))], previous_response_id="resp_1")
    conversation = recorded()
    assert outline(conversation) == ([None, 1], [])
    assert [(run.capture, run.call_index) for run in conversation.rounds[0].tool_runs] == [("wrapped", 0)]
    assert (conversation.scope.http, conversation.rounds[0].exchange.attempts) == ([], 1)


def test_a_background_response_may_be_fetched_after_its_scope_or_be_cancelled(model, gpt):
    model.queue = [response(1, status="queued"), response(2, status="queued")]
    model.queue += [response(2, status="cancelled"), response(1, says())]
    with tracer.conversation("two jobs"):
        for question in ("Oslo?", "Rome?"):
            gpt.responses.create(**GPT, input=question, background=True)
    gpt.responses.cancel("resp_2")
    gpt.responses.retrieve("resp_1")
    conversation = recorded()
    assert [each.reply.finish_reason for each in conversation.rounds] == ["completed", "cancelled"]
    assert conversation.findings == []


@pytest.mark.parametrize("resumed", [False, True])
def test_a_background_stream_goes_on_where_the_program_left_it(model, gpt, resumed):
    model.queue = [events(1, says(), slice(3)), events(1, says(), slice(2, None)) if resumed else response(1, says())]
    first = gpt.responses.create(model="gpt", input=[QUESTION], background=True, stream=True)
    next(first)
    later = gpt.responses.retrieve("resp_1", **({"stream": True, "starting_after": 1} if resumed else {}))
    first.close()
    if resumed:
        list(later)
    conversation = recorded()
    (round_,) = conversation.rounds
    assert (round_.reply.message.text, round_.exchange.finished, conversation.findings) == (ANSWER, True, [])
    assert round_.exchange.body.count("sequence_number") == 4


@pytest.mark.parametrize(("sent", "found"), [(1, []), (9, [("id_mismatch", "orphan_result", "certain")])])
def test_an_async_call_takes_its_result_later(model, gpt, sent, found):
    model.queue = [response(1, call(**{"async": True})), response(2, says("Boots.")), response(3, says())]
    gpt.responses.create(**GPT, input=[QUESTION])
    gpt.responses.create(**GPT, input="What else?", previous_response_id="resp_1")
    gpt.responses.create(**GPT, input=[output(sent)], previous_response_id="resp_2")
    conversation = recorded()
    assert outline(conversation) == ([None, 1, 2], found)
    assert conversation.rounds[0].results[0].text == "3 C, clear"


def test_a_result_that_is_added_to_a_conversation_is_read(model, gpt):
    model.queue = [response(1, call()), {"json": {"object": "list", "data": []}}, response(2, says("No luck."))]
    gpt.responses.create(**GPT, input=[QUESTION], conversation="conv_1")
    gpt.conversations.items.create("conv_1", items=[output(1, '{"error": "no such city"}')])
    gpt.responses.create(**GPT, input=[], conversation="conv_1")
    follows, found = outline(recorded())
    assert (follows, [symptom for symptom, *_ in found]) == ([None, 1], ["tool_error"])


def test_a_call_that_a_conversation_lacks_the_result_of_is_found_when_the_server_refuses(model, gpt):
    model.queue = [response(1, call()), refusal("No tool output found.")]
    gpt.responses.create(**GPT, input=[QUESTION], conversation="conv_1")
    with pytest.raises(openai.BadRequestError):
        gpt.responses.create(**GPT, input="Well?", conversation="conv_1")
    assert outline(recorded())[1][0] == ("ignored_call", "unanswered", "certain")


def test_a_compacted_history_goes_on(model, gpt):
    compacted = {"json": {"id": "c", "object": "response.compaction", "output": [QUESTION, SUMMARY]}}
    model.queue = [response(1, call(1)), response(2, call(2)), compacted, response(3, call(3)), response(4, says())]
    history = [QUESTION]
    for number in (1, 2):
        gpt.responses.create(**GPT, input=history)
        history = [*history, call(number), output(number, f"{number} C")]
    gpt.responses.compact(model="gpt", input=history)
    gpt.responses.create(**GPT, input=[QUESTION, SUMMARY])
    gpt.responses.create(**GPT, input=[QUESTION, SUMMARY, call(3), output(3)])
    conversation = recorded()
    assert outline(conversation) == ([None, 1, 2, 3], [])
    assert conversation.rounds[1].results[0].text == "2 C"
