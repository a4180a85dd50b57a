"""Whether a loop handed the model's final text to its caller."""

import asyncio
import json
import time
from collections import deque, namedtuple
from dataclasses import make_dataclass

import pydantic
import pytest

from calltape import tracer
from calltape.tracer.capture.session.answer_search import AnswerSearch
from tests.support import says
from tests.tracer.capture.hosts import ASK_WEATHER, ask, async_client, client, only, stored

TEXT = '成都 is "mild".\nTake a hat.'
Model = pydantic.create_model("Model", text=str)


def holds(answer, *values):
    search = AnswerSearch()
    for value in values:
        search.add(value, is_piece=len(values) > 1)
    return search.holds(answer)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text,
        lambda text: f"Bot: {' '.join(text.split())}!",
        lambda text: {"data": [text]},
        lambda text: json.dumps({"answer": text}),
        lambda text: f"data: {json.dumps({'delta': text})}\n\n".encode(),
        lambda text: namedtuple("Answer", "kind text")("text", text),
        lambda text: make_dataclass("Answer", ["text"])(text),
        lambda text: make_dataclass("Answer", ["text"], slots=True)(text),
        lambda text: Model(text=text),
        lambda text: [*["earlier"] * 9000, deque([text])],
    ],
)
def test_the_text_is_found_whole_or_in_pieces(wrap):
    assert holds(TEXT, wrap(TEXT))
    assert not holds(TEXT, wrap(TEXT[:-4]))
    if "Bot" not in str(wrap("")):
        assert holds(TEXT, *(wrap(TEXT[at : at + 3]) for at in range(0, len(TEXT), 3)))


@pytest.mark.parametrize(
    ("answer", "value", "found"),
    [
        ('{"sky": "clear", "degrees": 3}', Model(text="clear"), True),
        ('```json\n{"degrees": 3}\n```', {"degrees": 3.0}, True),
        ("42", 42, True),
        ('{"sky": "clear"}', {"sky": ""}, False),
        ("Mild.", None, False),
        (" ", " ", False),
    ],
)
def test_an_answer_in_json_is_found_by_its_values(answer, value, found):
    assert holds(answer, value) == found


def test_none_of_the_programs_code_runs_and_the_search_is_bounded():
    ran = []
    names = ("__getattribute__", "__iter__", "__len__", "__getitem__", "__str__", "__repr__", "__eq__", "__reversed__")
    traps = dict.fromkeys(names, lambda *args: ran.append(args))
    values = [type("Trap", (base,), traps)() for base in (object, str, bytes, int, list, tuple, dict)]
    values += [values, (ran.append(1) for _ in "a"), [[["x" * 10**6] * 200] * 200] * 200]
    started = time.process_time()
    assert not holds(TEXT, values)
    assert (ran, time.process_time() - started < 2) == ([], True)


@pytest.mark.usefixtures("recording")
def test_a_loop_of_each_kind_is_known_to_have_answered(model):
    model.respond = lambda request: says(TEXT)

    def pieces():
        yield "Thinking"
        yield from ask(client()).choices[0].message.content

    async def waits():
        return await ask(async_client())

    async def waits_for_pieces():
        for piece in (await waits()).choices[0].message.content:
            yield {"type": "text", "delta": piece}

    async def drain():
        return [piece async for piece in tracer.loop(waits_for_pieces)()]

    tracer.loop(lambda: ask(client()).choices[0].message)()
    list(tracer.loop(pieces)())
    asyncio.run(tracer.loop(waits)())
    asyncio.run(drain())
    tracer.loop(lambda: ask(client()) and "Done.")()
    assert [conversation.scope.answered for conversation in stored()] == [True, True, True, True, False]


@pytest.mark.usefixtures("recording")
def test_text_that_comes_with_a_call_is_not_final(model):
    model.queue = [ASK_WEATHER | {"content": "Let me look."}]
    tracer.loop(lambda: ask(client()))()
    assert not only().scope.answered
