"""Recordings that are hard to carry from one place to another."""

import json

from calltape.tracer.model import Action, Entry, Exchange, Failure, HttpCall, Recording, Scope, ToolRun, WebRequest
from tests.samples import MIDNIGHT, SECOND
from tests.support import WEATHER, asks, call, completion, result, says, user

AWKWARD = "成都 \0 \ud800 \u2028 😀"


def everything():
    """Its scope, second round, run and action have no field at its default."""
    failure = Failure("KeyError", AWKWARD, "app", "Traceback", {"args": [1]})
    entry = Entry(
        "/srv", ["app.py"], "app:answer", "/srv/app.py", {"question": AWKWARD}, "f" * 64, "app:app", "/srv/app.py"
    )
    entry.python, entry.python_path = "/srv/.venv/bin/python", ["/srv/src"]
    entry.test = "tests/test_app.py::test_answer"
    times = {"started_at": MIDNIGHT + 1, "ended_at": MIDNIGHT + SECOND}
    scope = Scope("all " + AWKWARD, "fork", True, user="kim", session="s1", tags=["a"], parent_id="b" * 32, **times)
    scope.fork_round, scope.error, scope.entry, scope.returned = 2, failure, entry, True
    scope.fork_ending = {"stop": "unrecorded_call", "message": "No result fits.", "unanswered": ["get_weather"]}
    scope.user_fingerprint, scope.rule_fingerprints = "0a-1b", ["2c-3d", "function"]
    scope.incomplete, scope.functions = "Some are missing.", {"get_weather": {"parameters": ["city"]}}
    scope.answered, scope.source_hashes = True, {"app.py": "0123abcd", "lib/secrets.py": "4567cdef", "new.py": ""}
    scope.tool_hashes = {"get_weather": {"app.py:get_weather": "89abef01"}}
    scope.left, scope.caught = True, {"1" * 16: {"type": "KeyError", "message": AWKWARD}}
    fetched = HttpCall("POST", "https://example.com/v1/rerank", AWKWARD, "text/plain", 200, AWKWARD, "text/plain")
    scope.http, scope.startup_http = [fetched, HttpCall("GET", "https://example.com/", error=failure)], [fetched]
    scope.web_requests = [WebRequest("5" * 16, "POST", "/chat?a=1", body=AWKWARD, withheld={"x-user": "bcdfghjk"})]
    scope.mcp = [{"server": "stdio:server.py", "method": "tools/list", "result": {"tools": [{"name": AWKWARD}]}}]
    asked = asks(call("call_1", "get_weather", {"city": AWKWARD}))
    request = {"model": "m", "messages": [user(AWKWARD)], "tools": [WEATHER], "seed": 2**70}
    first = Exchange("1" * 16, request=request, status=200, body=json.dumps(completion(asked)["json"]), **times)
    second = Exchange("2" * 16, "responses", {"input": AWKWARD}, "https://example.com/v1/responses", 200, **times)
    second.body, second.streamed, second.finished = 'data: {"type":"response.created"}\r\n\r\ndata: {"ty', True, False
    second.error, second.attempts, second.cut, second.first_chunk_at = failure, 3, True, MIDNIGHT + 2
    second.polled = True
    second.betas = ["context-1m-2025-08-07"]
    run = ToolRun("3" * 16, "get_weather", "discovered", "call_1", first.id, 0, {"city": AWKWARD}, [1.0], **times)
    run.error, run.kind, run.lossy, run.finished = failure, "coroutine", True, False
    run.role = "direct"
    run.via, run.envelope = "mcp", {"content": [], "_meta": {"note": AWKWARD}}
    action = Action("4" * 16, "max_rounds", AWKWARD, first.id, "call_1", "get_weather", MIDNIGHT + 3)
    tail = Exchange("0" * 16, request={"messages": [user(AWKWARD), asked, result("call_1", "晴")]})
    return Recording("a" * 32, scope, [first, second], [run], [action], tail)


def delegating():
    """An agent whose tool is another agent, one whose request is refused, and a branch: four histories."""
    question, asked = user("Plan my day."), asks(call("call_1", "get_weather", {"city": "Porto"}))
    steps = [
        ([question], completion(asked)),
        ([user("Forecast for Porto.")], completion(says("Sun."))),
        ([user("Tides in Porto.")], {"status": 429, "json": {"error": {"message": "Slow down."}}}),
        ([question, asked, result("call_1", "Sun.")], completion(says("Go out."))),
        ([question, asked, result("call_1", "Rain.")], completion(says("Stay in."))),
    ]
    exchanges = [
        Exchange(f"{n:016x}", request={"model": "m", "messages": sent, "tools": [WEATHER]}, status=answer["status"])
        for n, (sent, answer) in enumerate(steps, 1)
    ]
    for exchange, (_, answer) in zip(exchanges, steps, strict=True):
        exchange.body = json.dumps(answer["json"])
    return Recording("d" * 32, Scope("planner", started_at=MIDNIGHT), exchanges)
