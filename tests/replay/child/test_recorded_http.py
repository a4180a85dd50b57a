"""Retrieval and the calls to named hosts: what is kept of them, and how a replay serves them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from calltape import replay
from calltape.tracer.capture.session import http_log
from calltape.tracer.config import record_settings
from calltape.tracer.errors import InputError
from calltape.tracer.files import tape
from calltape.tracer.model import HttpCall
from calltape.tracer.redaction import http_messages
from calltape.tracer.redaction.redactor import Redactor
from tests.replay.hosts import CLIENT, TRACE, home_of, record, replayed
from tests.support import says

VECTOR = [0.013812345678, -0.5]
RAG = f"""{CLIENT}{TRACE}
def embed(text):
    return client.post("/embeddings", json={{"input": text}}).json()["data"][0]["embedding"]

INDEX = [embed(text) for text in ("Returns take 30 days.", "Shipping is free.")]

@tracer.loop
def answer(question):
    found = [INDEX, embed(question), client.post("/rerank", json={{"query": question}}).json()]
    reply = ask([{{"role": "system", "content": json.dumps(found)}}, {{"role": "user", "content": question}}])
    client.post("/moderations", json={{"input": reply["content"]}}).raise_for_status()
    return reply["content"]

if __name__ == "__main__":
    for text in sys.argv[1:]:
        answer(text)
"""
PROFILE = f"""{CLIENT}
import requests

def answer(question):
    url, secret = "{{url}}/profile?user=7&api_key=" + "hunter2" * 2, {{"X-Key": "hunter2"}}
    first = client.post(url, json={{"password": "hunter2"}}, headers=secret).json()
    second = requests.post(url, json={{"page": 2}}, headers=secret).json()
    return ask([{{"role": "system", "content": json.dumps([first, second])}}, {{"role": "user", "content": question}}])

if __name__ == "__main__":
    answer(sys.argv[1])
""".replace('"{url}/', 'os.environ["OPENAI_BASE_URL"] + "/')


def respond(request):
    if "messages" in request:
        return says("Thirty days.")
    return {"json": {"data": [{"embedding": [*VECTOR, len(str(request))]}]}}


def test_retrieval_is_served_with_the_index_that_was_built_at_start_up(tmp_path, model):
    recorded = record(tmp_path, RAG, {"Returns?": [], "Shipping?": []}, respond=respond)
    second = recorded["Shipping?"]
    assert (len(second.rounds), len(second.scope.startup_http), len(second.scope.http)) == (1, 2, 3)
    assert "Returns?" not in repr([second.scope.http, second.scope.startup_http])
    Path("it.json").write_text(replay.as_test(second, "app:answer").tapes["test_replay.tape.json"])
    assert (replayed("it.json", RAG).verdict, model.seen) == ("passed", [])
    changed = replayed(second, RAG, ("embed(question)", "embed(question.lower())"))
    assert (changed.verdict, "only with another query or body" in changed.reason) == ("undecided", True)
    with closing(sqlite3.connect(home_of(tmp_path)["CALLTAPE_DB"])) as store:
        shared = store.execute("select blob from links group by blob having count(*) = 2").fetchall()
    assert shared


@pytest.mark.parametrize("is_named", [True, False])
def test_other_http_is_kept_only_for_a_named_host_and_without_its_secrets(tmp_path, monkeypatch, is_named):
    files = {"app.py": PROFILE, "pyproject.toml": '[tool.calltape.record]\nhttp = ["127.0.0.*"]\n' * is_named}
    [recorded] = record(tmp_path, files, {"Who am I?": []}, discover=True, respond=respond).values()
    assert (len(recorded.scope.http), b"hunter2" in tape.dumps(recorded.recording)) == (2 * is_named, False)
    monkeypatch.setenv("OPENAI_BASE_URL", recorded.rounds[0].exchange.url.removesuffix("/chat/completions"))
    result = replayed(recorded, PROFILE)
    assert result.verdict == ("passed" if is_named else "undecided"), result
    assert is_named or "to http under [tool.calltape.record]" in result.reason


def test_a_url_in_place_of_a_host_is_refused():
    Path("pyproject.toml").write_text('[tool.calltape.record]\nhttp = ["https://example.com/"]\n')
    with pytest.raises(InputError, match="such as example"):
        record_settings.load()


def test_past_the_limit_one_call_says_so_and_no_more_are_kept():
    large = HttpCall("GET", "https://example.com/", response="x" * (record_settings.HTTP_SIZE_LIMIT // 3))
    kept = http_log.within_limit([], [large] * 6)
    assert [call.lost for call in kept] == ["", "", "", http_log.TOO_MUCH]
    assert http_log.within_limit(kept, [large]) == kept


def test_a_rule_for_digits_masks_the_text_and_spares_the_vectors():
    response = json.dumps({"texts": ["Call 13812345678"], "embeddings": [VECTOR]})
    masked = http_messages.masked_call(HttpCall("POST", "/embed", response=response), Redactor([r"1\d{10}"]))
    assert (json.loads(masked.response)["embeddings"], "Call [REDACTED" in masked.response) == ([VECTOR], True)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/x-www-form-urlencoded", "q=a+b&password=hunter2"),
        ("multipart/form-data", '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n--b--'),
        ("application/x-www-form-urlencoded", "user%5Bpassword%5D=hunter2"),
        ("multipart/form-data", "--b\r\nContent-Disposition: form-data;name=password\r\n\r\nhunter2\r\n--b--"),
        ("multipart/form-data", '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2 cut o'),
        ("multipart/mixed", '--b\r\n\r\nHi\r\n--b\r\nContent-Type: text/json\r\n\r\n{"password": "hunter2"}\r\n--b--'),
        ("application/json", '{"password": "hunter2"}'),
    ],
)
def test_each_kind_of_body_is_masked_once(content_type, body):
    masked = http_messages.masked_body(body, content_type, Redactor())
    assert ("hunter2" in masked, http_messages.masked_body(masked, content_type, Redactor())) == (False, masked)
