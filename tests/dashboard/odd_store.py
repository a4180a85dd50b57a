"""A store of what the demo lacks: many conversations, a long one, long texts, a fork, and web traffic."""

from dataclasses import replace

from calltape.tracer.model import Failure, HttpCall, WebRequest
from calltape.tracer.store.connect import open_store
from tests.samples import MIDNIGHT, SECOND, fill, weather
from tests.support import asks, call, chat_log, result, says, tool, user

LONG_NAME = "mcp__warehouse_management__look_up_the_stock_of_an_article_in_every_branch"
END = "the very end"
PLAIN = 60  # conversations about Porto; a third of them have bad_args


def long_conversation():
    """Its findings are in round 2 and in round 241."""
    log = [user("Look up every town.")]
    for n in range(1, 251):
        arguments = {"city": f"Town {n}", **({"units": "kelvin"} if n in (2, 241) else {})}
        log += [asks(call(f"call_{n}", "get_weather", arguments)), result(f"call_{n}", {"degrees": n})]
    return chat_log(*log, says("Done."), name="long")


def long_output():
    """What the function returned is more than was sent back, and the second output is too long for a browser."""
    recording = weather("output", city="Oslo")
    [run] = recording.runs
    run.output = "a line of the forecast\n" * 1000 + END
    recording.runs.append(replace(run, id="2" * 16, name="archive", call_id=None, output="雨 " * 250_000 + END))
    return recording


def served():
    request = WebRequest("1", "POST", "/chat?lang=zh", body='{"text": "<b>\\u6210\\u90fd</b>"}', status=200)
    request.withheld["authorization"] = "tag"
    calls = [
        HttpCall("POST", "http://127.0.0.1/v1/embeddings", '{"input": "rain"}', status=200, response='{"data": [0.5]}'),
        HttpCall("GET", f"http://127.0.0.1/search?q={'x' * 200}", error=Failure("ReadTimeout", "timed out")),
    ]
    return weather("served", city="成都", web_requests=[request], http=calls, user="kim", tags=["eu"])


def long_names():
    asked = asks(call("call_" + "0123456789" * 6, LONG_NAME, {"sku": 7}))
    tools = [tool(LONG_NAME, "Stock.", sku={"type": "string"})]
    return chat_log(user("Unbroken" * 30), asked, name="names", tools=tools, model="a-model-with-a-long-name-" * 3)


def build(path):
    """Gives the ids by name."""
    plain = [weather(f"n{n}", None if n % 3 else "bad_args", at=MIDNIGHT + n * SECOND) for n in range(PLAIN)]
    named = {"long": long_conversation(), "output": long_output(), "served": served(), "names": long_names()}
    named["fork"] = weather("fork", "bad_args", city="Lima", source="fork", parent_id=named["served"].id)
    with open_store(path, create=True) as store:
        fill(store, *plain, *named.values())
    return {name: recording.id for name, recording in named.items()}
