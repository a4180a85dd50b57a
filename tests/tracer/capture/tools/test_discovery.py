"""Finding the functions behind tools in a program that names none, as `calltape run` does."""

import asyncio
import functools
import inspect
import pickle
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pytest

from calltape import tracer
from calltape.tracer.capture.session import uncaught_exceptions
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.tools import code_patch
from tests.support import asks, call, says, tool
from tests.tracer.capture.hosts import ask, client, converse, only, stored

FORECAST = [tool("forecast", city={"type": "string"})]


@pytest.fixture(autouse=True)
def discovering(model, recording):
    runtime.discovers = True
    model.queue = [asks(call("a", "forecast", {"city": "成都"})), says("晴。")]


def talk(run):
    return converse(None, tools=FORECAST, run=run)


def if_chain():
    def forecast(city):
        return 21

    talk(lambda name, arguments: forecast(arguments["city"]) if name == "forecast" else None)


def registry_under_another_name():
    registry = {"forecast": lambda city: 21}
    talk(lambda name, arguments: registry[name](**arguments))


def registry_of_records():
    registry = {"forecast": {"schema": {}, "function": lambda city: 21}}
    talk(lambda name, arguments: registry[name]["function"](**arguments))


def method_by_name():
    class Desk:
        def forecast(self, city):
            return 21

    desk = Desk()
    talk(lambda name, arguments: getattr(desk, name)(**arguments))


def tool_classes():
    class Forecast:
        name = "forecast"

        def run(self, city):
            return 21

    tools = [Forecast()]
    talk(lambda name, arguments: next(one for one in tools if one.name == name).run(**arguments))


def tool_objects():
    @dataclass
    class Tool:
        name: str
        func: Any

    tools = [Tool("other", lambda: 0), Tool("forecast", lambda city: 21)]
    talk(lambda name, arguments: tools[1].func(**arguments))


def partial_and_cache():
    registry = {"forecast": functools.partial(functools.lru_cache(lambda city: 21))}
    talk(lambda name, arguments: registry[name](**arguments))


def coroutine():
    async def forecast(city):
        return 21

    talk(lambda name, arguments: inspect.iscoroutinefunction(forecast) and asyncio.run(forecast(**arguments)))


def in_a_pool():
    registry = {"forecast": lambda city: 21}
    with ThreadPoolExecutor(1) as pool:
        talk(lambda name, arguments: pool.submit(registry[name], **arguments).result())


@pytest.mark.parametrize(
    "host",
    [
        *(if_chain, registry_under_another_name, registry_of_records, method_by_name, tool_classes, tool_objects),
        *(partial_and_cache, coroutine, in_a_pool),
    ],
)
def test_each_way_to_dispatch_gives_the_real_input_and_output(host):
    host()
    (run,) = only().rounds[0].tool_runs
    assert (run.capture, run.call_id, run.input, run.output) == ("discovered", "a", {"city": "成都"}, 21)


def test_a_function_that_only_shares_the_name_is_not_taken_for_the_tool():
    def forecast(quarter):
        return "sales"

    talk(lambda name, arguments: 21)
    assert forecast(3) == "sales"
    assert [(run.capture, run.output) for run in only().rounds[0].tool_runs] == [("inferred", "21")]


def test_an_exception_is_kept_though_the_host_catches_it():
    def forecast(city):
        raise TimeoutError("no answer")

    def run(name, arguments):
        with pytest.raises(TimeoutError):
            forecast(**arguments)

    talk(run)
    assert only().recording.runs[0].error.message == "no answer"


def forecast_at_the_top(city: str, days: int = 1, *, units="metric") -> int:
    """Its own words."""
    return days


def test_a_discovered_function_looks_and_pickles_as_before():
    function = forecast_at_the_top
    registry = {"forecast": function}

    def looks():
        spec, source = inspect.getfullargspec(function), inspect.getsource(function)
        return inspect.signature(function), spec, source, function.__doc__, pickle.loads(pickle.dumps(function))

    before = looks()
    talk(lambda name, arguments: registry[name](**arguments))
    assert (looks(), registry["forecast"]("x", 3)) == (before, 3)
    assert [run.output for run in only().recording.runs] == [1]


def test_the_search_runs_none_of_the_hosts_code():
    touched = []

    class Lazy:
        name = property(lambda self: touched.append("property"))

        def __getattr__(self, name):
            touched.append(name)

        def __getattribute__(self, name):
            touched.append(name)

    held = {"forecast": Lazy(), "others": [Lazy()]}
    talk(lambda name, arguments: len(held))
    assert touched == []


def test_init_alone_only_infers():
    runtime.discovers = False
    if_chain()
    assert only().rounds[0].tool_runs[0].capture == "inferred"


def test_a_crash_in_a_thread_is_tied_to_the_conversation_that_it_left(model, monkeypatch):
    model.queue.insert(0, says("好"))
    reported = []
    monkeypatch.setattr(threading, "excepthook", reported.append)
    uncaught_exceptions.watch_threads.__wrapped__()
    ask(client())
    thread = threading.Thread(target=talk, args=[lambda name, arguments: arguments["town"]])
    thread.start()
    thread.join()
    assert [c.scope.error and c.scope.error.type for c in stored()] == [None, "KeyError"]
    assert [one.exc_type for one in reported] == [KeyError]


def test_a_crash_after_a_conversation_is_over_is_not_tied_to_it():
    if_chain()
    try:
        raise OSError("the report cannot be saved")
    except OSError:
        uncaught_exceptions.record(sys.exception())
    assert (tracer.flush(), only().scope.error) == (True, None)


@pytest.mark.parametrize("folder", ["calltape/replay", "calltape/tracer"])
def test_a_program_in_a_folder_named_like_one_of_calltapes_is_searched(folder):
    source = """
def forecast(city):
    return 21

talk(lambda name, arguments: forecast(**arguments))
"""
    exec(compile(source, f"/app/{folder}/bot.py", "exec"), {"__name__": "bot", "talk": talk})

    assert [(run.name, run.capture) for run in only().recording.runs] == [("forecast", "discovered")]


def plain(city, days=1, *, units="metric"):
    hours = days * 24
    raise LookupError(city, hours)


async def awaited(city: "str", /):
    raise LookupError(city)


def yielding(city, **more):
    yield city
    raise LookupError(city)


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(("original", "finish"), [(plain, None), (awaited, asyncio.run), (yielding, list)])
def test_a_tools_code_and_tracebacks_are_as_they_are_unrecorded(original, finish, marked):
    def looks(function):
        raised = []
        for arguments in (["成都"], []):
            with pytest.raises((LookupError, TypeError)) as caught:
                finish(function(*arguments)) if finish else function(*arguments)
            raised.append("".join(traceback.format_exception(caught.value)))
        held = function.__code__, function.__defaults__, function.__kwdefaults__, function.__globals__["__name__"]
        return held, raised, inspect.getfullargspec(function), inspect.signature(function, follow_wrapped=False)

    function = code_patch.copy_of(original)
    before, during = looks(function), []
    registry = {"forecast": tracer.tool(function, name="forecast") if marked else function}
    talk(lambda name, arguments: during.append(looks(registry[name])))
    assert during == [before]
    assert [run.error.type for run in only().recording.runs] == ["LookupError", "TypeError"]


def test_a_login_that_the_program_adds_is_stored_by_name_and_type():
    def forecast(town, login, units):
        return 21

    talk(lambda name, arguments: forecast(arguments["city"], "hunter2", None))
    marker = {"$type": "injected", "class": "str"}
    assert only().recording.runs[0].input == {"town": "成都", "login": marker, "units": None}


def test_defaults_that_are_assigned_after_discovery_count():
    def forecast(city, degrees=21):
        return degrees

    talk(lambda name, arguments: forecast(**arguments))
    forecast.__defaults__ = (30,)
    assert (only().recording.runs[0].output, forecast("成都")) == (21, 30)
