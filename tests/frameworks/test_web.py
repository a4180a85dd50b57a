"""Web back ends under their own servers: several users at once, and then a replay with no server."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from calltape import replay
from calltape.dashboard.ui.workspace import Workspace
from tests.dashboard.drawing import Drawn
from tests.replay.hosts import ANSWER_ERRORS, CLIENT, FUNCTIONS, RIGHT_ID, RUN, SEND, WRONG_ID, edited, weather
from tests.support import COMMAND, asks, calltape, calltape_json, says

TOKEN = "Bearer hunter2hunter2"
AGENT = f"""{CLIENT}{FUNCTIONS}
def turn(history, text):
    history.append({{"role": "user", "content": text}})
    while True:
        yield "."
        history.append(reply := ask(history))
        if not (calls := reply.get("tool_calls")):
            yield reply["content"]
            return
        for call in calls:
            name = call["function"]["name"]
            {RUN}
            {SEND}
"""
FASTAPI = f"""
import json, sqlite3, contextlib
from fastapi import Body, FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse
from agent import turn

@contextlib.asynccontextmanager
async def lifespan(app):
    db = sqlite3.connect("sessions.db", isolation_level=None, check_same_thread=False)
    db.execute("create table if not exists sessions (id primary key, history)")
    yield {{"db": db}}

app = FastAPI(lifespan=lifespan)

@app.post("/chat")
def chat(request: Request, session_id: str = Body(), message: str = Body(), authorization: str = Header("")):
    if authorization != {TOKEN!r}:
        raise HTTPException(401)

    def stream():
        with contextlib.closing(sqlite3.connect("sessions.db", isolation_level=None, check_same_thread=False)) as db:
            rows = db.execute("select history from sessions where id = ?", [session_id]).fetchall()
            history = json.loads(rows[0][0]) if rows else []
            yield from turn(history, message)
            db.execute("replace into sessions values (?, ?)", [session_id, json.dumps(history)])

    assert request.state.db
    return StreamingResponse(stream())
"""
FLASK = """
import uuid
from flask import Flask, request, session
from agent import turn

def create_app():
    app, histories = Flask(__name__), {}
    app.secret_key = uuid.uuid4().hex

    @app.post("/chat")
    def chat():
        return turn(histories.setdefault(session.setdefault("id", uuid.uuid4().hex), []), request.json["message"])

    return app
"""
DJANGO = """
import json, sys, uuid
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path
from agent import turn

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], WSGI_APPLICATION="app.application")
settings.SECRET_KEY, HISTORIES = "x", {}

def start(request):
    HISTORIES[name := str(uuid.uuid4())] = []
    return JsonResponse({"id": name})

def chat(request, name):
    return JsonResponse({"reply": "".join(turn(HISTORIES[name], json.loads(request.body)["message"]))})

urlpatterns = [path("chats", start), path("chats/<name>", chat)]
application = get_wsgi_application()
"""
MANAGE = "import app, django.core.management\ndjango.core.management.execute_from_command_line()\n"
USERS = range(5)


def respond(request):
    time.sleep(0.02)
    last = request["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("Weather"):
        return asks(weather("Oslo", "call_0"), weather("Porto", "call_1"))
    return says("Hello.")


@contextlib.contextmanager
def serving(model, files, *command):
    model.respond = respond
    for name, source in files.items():
        Path(name).write_text(source)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.format(port=port) for word in command]
    with subprocess.Popen([COMMAND, "run", *words], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
    model.seen.clear()


def everyone_chats(url, start=lambda client, url: f"{url}/chat"):
    def chat(user):
        with requests.Session() as client:
            client.headers["Authorization"] = TOKEN
            address = start(client, url)
            messages = "Hi", f"Weather {user}?"
            return [client.post(address, json={"session_id": f"s{user}", "message": text}).text for text in messages]

    with ThreadPoolExecutor(len(USERS)) as pool:
        return list(pool.map(chat, USERS))


def second_turn():
    listed = calltape_json("list", "--limit", "0")
    turns = sorted((each["question"], each["round_count"]) for each in listed)
    assert turns == [("Hi", 1)] * len(USERS) + [(f"Weather {user}?", 2) for user in USERS]
    assert "hunter2" not in calltape("export").stdout
    return next(each["id"] for each in listed if each["question"] == "Weather 3?")


def verdict(name, *options):
    return calltape_json("replay", name, "--yes", *options, code=None)


def test_fastapi_with_a_login_and_sessions_in_a_database(model):
    files = {"agent.py": edited(AGENT, WRONG_ID), "app.py": FASTAPI}
    with serving(model, files, "-m", "uvicorn", "app:app", "--port", "{port}") as url:
        assert everyone_chats(url) == [[".Hello.", "..Hello."]] * len(USERS)
    name, header, before = second_turn(), ("--header", f"Authorization: {TOKEN}"), Path("sessions.db").read_bytes()
    assert '--header "Authorization: ..."' in verdict(name)["reason"]
    assert verdict(name, *header)["verdict"] == "reproduced"
    Path("agent.py").write_text(edited(files["agent.py"], RIGHT_ID))
    calltape("test", name, "--out", "test_it.py", *header)
    written = [path.read_text() for path in Path().glob("test_it*")]
    sessions = {f"s{user}" for user in USERS if any(f'"s{user}"' in text for text in written)}
    assert (len(written), sessions, "hunter2" in "".join(written)) == (3, {"s3"}, False)
    environment = {**os.environ, "CALLTAPE_HEADER_AUTHORIZATION": TOKEN}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_it.py"], env=environment, check=True)
    assert (Path("sessions.db").read_bytes(), model.seen) == (before, [])


@pytest.mark.parametrize(
    "command", [("-m", "flask", "--app", "app", "run", "--port", "{port}"), ("main.py", "{port}")], ids=lambda c: c[0]
)
def test_flask_with_a_factory_a_stream_and_a_session_cookie(model, command):
    main = "import sys, app\napp.create_app().run(port=int(sys.argv[1]))\n"
    with serving(model, {"agent.py": AGENT, "app.py": FLASK, "main.py": main}, *command) as url:
        assert everyone_chats(url) == [[".Hello.", "..Hello."]] * len(USERS)
    assert verdict(second_turn())["verdict"] == "passed"


def test_django_with_sessions_that_the_server_names(model):
    files = {"agent.py": AGENT, "app.py": DJANGO, "manage.py": MANAGE}
    with serving(model, files, "manage.py", "runserver", "--noreload", "127.0.0.1:{port}") as url:
        everyone_chats(url, lambda client, url: f"{url}/chats/{client.post(f'{url}/chats').json()['id']}")
    assert verdict(name := second_turn())["verdict"] == "passed"
    Path("app.py").write_text(edited(DJANGO, ('["message"]))})', '["message"])), "at": object()})')))
    assert "answers 500 to POST /chats/" in verdict(name)["reason"]


def test_the_dashboard_takes_a_header(model, monkeypatch):
    with serving(model, {"agent.py": AGENT, "app.py": FASTAPI}, "-m", "uvicorn", "app:app", "--port", "{port}") as url:
        requests.post(f"{url}/chat", json={"session_id": "s", "message": "Hi"}, headers={"Authorization": TOKEN})
    [name] = [each["id"] for each in calltape_json("list")]
    with contextlib.closing(Workspace()) as workspace:
        page = Drawn(workspace, f"/replay?id={name}&view=code").press(monkeypatch, f"replay {name}")
        assert "into the Header field" in page.text
        page.test.text_input(f"header-{name}").set_value(f"Authorization: {TOKEN}")
        assert "passed" in page.run().press(monkeypatch, f"replay {name}").text


APPROVAL = f"""{CLIENT}{FUNCTIONS}
from flask import Flask, request
app, HISTORY = Flask(__name__), []

@app.post("/ask")
def propose():
    HISTORY.append({{"role": "user", "content": request.json["message"]}})
    HISTORY.append(ask(HISTORY))
    return "Shall I?"

@app.post("/approve")
def approve():
    history, calls = HISTORY, HISTORY[-1]["tool_calls"]
    for call in calls:
        name = call["function"]["name"]
        {RUN}
        {SEND}
    return ask(history)["content"]
"""


def test_a_request_that_answers_the_calls_of_an_earlier_one_joins_its_conversation(model):
    with serving(model, {"app.py": APPROVAL}, "-m", "flask", "run", "--port", "{port}") as url:
        requests.post(f"{url}/ask", json={"message": "Weather?"})
        assert requests.post(f"{url}/approve").text == "Hello."
    [listed] = calltape_json("list")
    assert (listed["round_count"], listed["findings"], verdict(listed["id"])["verdict"]) == (2, [], "passed")


@pytest.mark.parametrize(
    ("app", "command"),
    [
        (FASTAPI, ("uvicorn", "app:app")),
        (FLASK.replace("return turn(", "return ''.join(turn(").replace('"])\n', '"]))\n'), ("flask", "run")),
    ],
    ids=["fastapi", "flask"],
)
def test_an_exception_that_the_framework_catches_is_the_conversations_crash(model, app, command):
    with serving(model, {"agent.py": AGENT, "app.py": app}, "-m", *command, "--port", "{port}") as url:
        model.respond = lambda request: asks(weather("Atlantis"))
        with contextlib.suppress(requests.RequestException):
            requests.post(f"{url}/chat", json={"session_id": "s", "message": "?"}, headers={"Authorization": TOKEN})
    [listed], header = calltape_json("list"), ("--header", f"Authorization: {TOKEN}")
    assert "host_crash" in {finding["symptom"] for finding in listed["findings"]}
    assert verdict(listed["id"], *header)["verdict"] == "reproduced"
    Path("agent.py").write_text(edited(AGENT, ANSWER_ERRORS))
    assert verdict(listed["id"], *header)["verdict"] == "fixed"


def test_a_malformed_header_is_refused_without_being_quoted():
    with pytest.raises(replay.CalltapeError, match="name and a value") as refusal:
        replay.run("it.json", "app:app", headers=[TOKEN])
    assert "hunter2" not in json.dumps(str(refusal.value))
