"""Real hosts for replays: their source, a scripted model to record them against, and edits to them.

Most use the SDKs' HTTP library alone, which crosses the same seam and starts in a quarter of the time.
"""

import os
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from calltape import replay
from calltape.replay import runner
from calltape.replay.plan import inputs
from calltape.replay.plan.target import target_of
from calltape.replay.process.forkserver import AVAILABLE, ForkServer
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import queries
from calltape.tracer.store.connect import open_store
from calltape.tracer.symptoms.engine import Rules
from tests import forkserver
from tests.support import COMMAND, EMAIL, WEATHER, ModelServer, asks, call, says

CLIENT = f"""\
import json, os, sys
import httpx2

TOOLS = {[WEATHER, EMAIL]!r}
client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], verify=False)

def ask(messages, **more):
    request = {{"model": "scripted", "messages": messages, "tools": TOOLS, **more}}
    return client.post("/chat/completions", json=request).raise_for_status().json()["choices"][0]["message"]

def really(deed):
    with open("deeds.txt", "a") as deeds:
        print(deed, file=deeds)
"""
FUNCTIONS = """
def get_weather(city, units="metric"):
    really("weather")
    if city == "Atlantis":
        raise LookupError("no such city")
    return {"city": city, "degrees": len(city)}

def send_email(to, body):
    really("email")
    return {"queued": True}

REGISTRY = {"get_weather": get_weather, "send_email": send_email}
"""
RUN = 'result = REGISTRY[name](**json.loads(call["function"]["arguments"]))'
SEND = 'history.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})'
LOOP = f"""
def answer(question):
    history = [{{"role": "system", "content": "Be brief."}}, {{"role": "user", "content": question}}]
    for _ in range(8):
        reply = ask(history)
        if not (calls := reply.get("tool_calls")):
            return reply["content"]
        history.append(reply)
        for call in calls:
            name = call["function"]["name"]
            {RUN}
            {SEND}
    return "I give up."
"""
MAIN = """
if __name__ == "__main__":
    for text in sys.argv[1:]:
        try:
            answer(text)
        except Exception as error:
            print("failed:", repr(error))
"""
TRACE = "\nfrom calltape import tracer\ntracer.init()\n"
UNEDITED = CLIENT + FUNCTIONS + LOOP + MAIN
WRAPPED = f"{CLIENT}{FUNCTIONS}{TRACE}REGISTRY = tracer.tools(REGISTRY)\n\n@tracer.loop{LOOP}{MAIN}"

WITNESS = "./deeds.txt"
WRONG_ID = ('"tool_call_id": call["id"]', '"tool_call_id": calls[0]["id"]')
RIGHT_ID = WRONG_ID[::-1]
FIRST_ONLY = ("for call in calls:", "for call in calls[:1]:")
REFUSAL = {"status": 400, "json": {"error": {"message": "A call has no result.", "type": "invalid_request_error"}}}
DONE = says("好的。")


def weather(city, call_id=None, **more):
    return call(call_id or f"call_{city}", "get_weather", {"city": city, **more})


def email(call_id="call_mail"):
    return call(call_id, "send_email", {"to": "kim@example.com", "body": "会议改期"})


ONE, TWO = [asks(email()), DONE], [asks(weather("Oslo"), weather("Porto")), DONE]


def catching(handler):
    """The edit that puts the tool's run into a `try`."""
    return RUN, f"try:\n                {RUN}\n            except Exception as error:\n                {handler}"


ANSWER_ERRORS = catching('result = {"error": str(error)}')


def edited(source, *edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def record(folder, files, scenes, *, discover=False, arguments=None, typed=None, respond=None, code=0):
    """Runs app.py in a folder against a scripted model, and gives the conversations by their questions.

    `scenes` has the model's answers, in order, for each question, unless `respond` gives them. The store and the secret
    are the folder's own.
    """
    for name, source in ({"app.py": files} if isinstance(files, str) else files).items():
        Path(folder, name).write_text(source, "utf-8")
    with ModelServer() as server:
        server.queue = [answer for answers in scenes.values() for answer in answers]
        server.respond = respond or server.respond
        addresses = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url, "NO_PROXY": "127.0.0.1"}
        keys = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
        command = [COMMAND, "run", "app.py"] if discover else ["app.py"]
        done = forkserver.run(
            *command,
            *(scenes if arguments is None else arguments),
            cwd=folder,
            env={**os.environ, **addresses, **keys, **home_of(folder)},
            input=typed or "",
        )
    assert (done.returncode, server.queue) == (code, []), done.stderr
    Path(folder, WITNESS).write_text("")
    with open_store(home_of(folder)["CALLTAPE_DB"]) as store:
        found = Diagnoser(store).conversations(queries.ids(store, queries.Filter()))
        return {conversation.question: conversation for conversation in found}


def record_each(folder, scenes):
    """Records the wrapped host in one process. `scenes` has, by question, the host's edits and the model's answers."""
    files = {f"app{n}.py": edited(WRAPPED, *edits) for n, (edits, _) in enumerate(scenes.values())}
    files["app.py"] = (
        "import runpy, sys\n"
        "for n, text in enumerate(sys.argv[1:]):\n"
        "    sys.argv[1:] = [text]\n"
        "    runpy.run_path(f'app{n}.py', run_name='__main__')\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forkserver, "enabled", False)  # a fork is older than these files, and so keeps no hash of them
        return record(folder, files, {question: answers for question, (_, answers) in scenes.items()})


def home_of(folder):
    return {"CALLTAPE_DB": str(Path(folder, "store", "calltape.db")), "XDG_CONFIG_HOME": str(Path(folder, "config"))}


def replayed(conversation, source, *edits, entry="app:answer", **options):
    """Writes today's app.py into the test's folder, and replays."""
    Path("app.py").write_text(edited(source, *edits), "utf-8")
    return replay.run(conversation, entry, **options)


@contextmanager
def warm():
    """A `replayed` whose children start as those of a batch do, for tests that need many."""

    def quickly(conversation, source, *edits, entry="app:answer", **options):
        Path("app.py").write_text(edited(source, *edits), "utf-8")
        target = target_of(conversation.recording, entry)
        return runner.replay(
            inputs.diagnosed(conversation, Rules()), target, runner.Options.of(**options), Rules(), warm=server
        )

    with closing(ForkServer()) if AVAILABLE else nullcontext() as server:
        yield quickly


def permit_witness(folder="."):
    """Lets the replays in a folder really write to the file that `deeds` reads."""
    Path(folder, WITNESS).touch()
    Path(folder, "pyproject.toml").write_text(f"[tool.calltape.replay]\nallow_io = [{WITNESS!r}]\n")


def deeds():
    """What the real tools have done. The sandbox would throw it away, but for the fixture `witness`."""
    assert WITNESS in runner.Options.of().allow_io
    return Path(WITNESS).read_text().split()
