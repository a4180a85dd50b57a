"""What each page says. A test that takes `store` runs on SQLite and on PostgreSQL."""

import json
import re
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import update

from calltape.dashboard.ui.workspace import Workspace
from calltape.replay.live.client import Endpoint
from calltape.tracer.store import queries, tables, writer
from calltape.tracer.store.connect import open_store
from tests.dashboard.drawing import Drawn
from tests.receiving import export, genai_loop, receiving
from tests.samples import DAY, MIDNIGHT, SECOND, fill, untimed, weather
from tests.support import EMAIL, WEATHER, asks, call, calltape, calltape_json, chat_log, result, says, tool, user

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(store):
    with closing(Workspace()) as opened:
        yield opened


@pytest.fixture
def local():
    """On SQLite alone."""
    open_store(create=True).close()
    with closing(Workspace()) as opened:
        yield opened


def test_the_symptom_table_heeds_the_filters_and_a_row_leads_to_its_conversations(workspace):
    faults = ["bad_args", None, "bad_args", "id_mismatch", None]
    tags = [["eu"], ["eu"], [], [], []]
    fill(workspace.store, *(weather(f"n{n}", faults[n], at=MIDNIGHT + n * DAY, tags=tags[n]) for n in range(5)))
    home = Drawn(workspace, "/")
    assert [[row[0].split()[0], *row[1:4]] for row in home.rows] == [
        ["bad_args", "2", "–", "40.0%"],
        ["id_mismatch", "1", "–", "20.0%"],
    ]
    assert "by day" in home.text
    tagged = Drawn(workspace, "/?tag=eu&model=scripted&tool=get_weather&since=2025-02-01")
    assert [row[1:4] for row in tagged.rows] == [["1", "–", "50.0%"]]
    [row] = Drawn(workspace, tagged.link("bad_args")).rows
    assert " n0 " in row[0]
    assert Drawn(workspace, home.link("Open the latest")).marks == ["celsius"]
    assert "No diagnosed conversation matches" in Drawn(workspace, "/?since=1h").text


def test_the_list_is_searched_sorted_and_paged(workspace):
    fill(workspace.store, *(weather(f"n{n}", at=MIDNIGHT + n * SECOND, city=f"成都{n}区") for n in range(53)))
    first = Drawn(workspace, "/conversations")
    assert (len(first.rows), first.rows[0][1:6]) == (50, ["none", "2", "840", "–", "3.0 s"])
    assert "1 to 50 of 53" in first.text

    def districts(view):
        return [int(re.search(r"(\d+)区", row[0])[1]) for row in Drawn(workspace, f"/conversations{view}").rows]

    assert districts(first.link("Next")) == [2, 1, 0]
    assert districts(first.link("Started"))[:2] == [0, 1]
    assert districts("?q=都7区 WEATHER") == [7]
    assert districts("?q=%25") == districts("?page=9") == []


def test_a_long_list_gives_its_exact_length(local):
    writer.add(local.store, [chat_log(user(f"Question {n}"), says("Yes."), name=f"n{n}") for n in range(1060)])
    assert re.search("1,060 conversations.*1 to 50 of 1,060", Drawn(local, "/conversations").text)


def test_the_welcome_page_promises_only_what_will_fill_its_store(local, tmp_path):
    promised, _, demo = Drawn(local, "/").text.partition("Only looking?")
    assert ("demo" in promised, "CALLTAPE_DB" in promised, "a dashboard of its own" in demo) == (False, False, True)
    open_store(tmp_path / "another.db", create=True).close()
    with closing(Workspace(tmp_path / "another.db")) as another:
        assert "first set CALLTAPE_DB" in Drawn(another, "/").text


def test_a_tool_shows_its_use_its_lint_and_how_each_version_fared(workspace):
    better = tool("get_weather", "Use it for the weather now.", **WEATHER["function"]["parameters"]["properties"])
    better["function"]["parameters"]["required"] = ["city"]
    later = weather("new", at=MIDNIGHT + DAY, tools=(better, EMAIL))
    fill(workspace.store, weather("old", "bad_args"), weather("sound"), later)
    listed = Drawn(workspace, "/tools")
    assert [row[:8] for row in listed.rows] == [
        ["get_weather", "1", "", "3", "3", "0.0%", "20 ms", "2"],
        ["send_email", "0", "", "3", "0", "–", "–", "1"],
    ]
    one = Drawn(workspace, listed.link("get_weather"))
    assert "parameter-description" in one.text
    assert re.search(r"no finding in 1 call.*description - Current.*\+ Use it.*bad_args 50.0% 1 of 2 calls", one.text)


def test_a_tool_whose_definition_was_not_recorded_is_not_blamed(local):
    bare = chat_log(user("Go."), asks(call("a", "look_up", {})), result("a", "ok"), says("Fine."), tools=())
    fill(local.store, bare, chat_log(user("Go."), asks(call("a", "invented", {})), name="offering"))
    offered = {row[0]: row[-1] for row in Drawn(local, "/tools").rows}
    assert (offered["look_up"], offered["invented"]) == ("not recorded", "! never offered")
    assert "No definition of this tool was recorded" in Drawn(local, "/tools?name=look_up").text
    assert "no request offers it" in Drawn(local, "/tools?name=invented").text


def test_a_message_that_the_host_rewrote_does_not_pass_for_a_reply(local):
    log = chat_log(user("Hi."), says("Hello."), user("Bye."), says("Goodbye."))
    log.exchanges[1].request["messages"][1] = says("Greetings.")
    fill(local.store, log)
    assert "assistant message 2 of the request Greetings." in Drawn(local, f"/conversation?id={log.id}").text


def test_an_empty_result_is_said_to_be_empty(local):
    log = chat_log(user("Go."), asks(call("a", "get_weather", {"city": "Rome"})), result("a", ""), says("Done."))
    fill(local.store, log)
    assert "Sent back an empty text" in Drawn(local, f"/conversation?id={log.id}").text


def test_a_problem_says_what_its_rate_is_a_share_of(local):
    fill(local.store, weather("a", "bad_args"), weather("b"), weather("c"), chat_log(user("Hi"), says("Hi."), tools=()))
    assert "1 of 3 conversations (33.3%)" in Drawn(local, "/").text
    assert "1 of 3 conversations (33.3%)" in calltape("symptoms").stdout


def test_chinese_that_was_sent_as_escapes_is_read_marked_and_found(local):
    asked = asks(call("a", "get_weather", json.dumps({"city": "成都", "units": "摄氏"})))
    log = chat_log(user("Weather?"), asked, result("a", json.dumps({"sky": "多云"})), says("Cloudy."))
    fill(local.store, log)
    page = Drawn(local, f"/conversation?id={log.id}")
    assert ('{"sky": "多云"} sent with \\u escapes' in page.text, page.marks) == (True, ["摄氏"])
    assert len(Drawn(local, "/conversations?q=成都 多云").rows) == 1
    assert '[a] {"sky": "多云"}' in calltape("show", log.id).stdout


def test_cost_names_what_is_paid_for_and_never_called(workspace):
    fill(workspace.store, weather("a"), weather("b", model="other"))
    cost = Drawn(workspace, "/cost")
    assert "Input tokens 1,600" in cost.text
    assert ["send_email", "2"] in [row[:2] for row in cost.rows]
    assert "Input tokens 800" in Drawn(workspace, f"/cost{cost.link('other')}").text


def test_cost_covers_the_whole_store_and_agrees_with_the_command(local):
    mail = chat_log(user("Write."), asks(call("c", "send_email", {"to": "a", "body": "b"})), name="mail")
    fill(local.store, weather("first", user="kim"), mail)
    fill(local.store, *(untimed(weather(f"{n}")) for n in range(501)))
    page, report = Drawn(local, "/cost").text, calltape_json("cost")
    assert ("Conversations 503" in page, report["conversations"], report["unused_tools"]) == (True, 503, [])
    assert "Every tool that was offered was called." in page
    assert "Conversations 1 " in Drawn(local, "/cost?user=kim").text


def test_a_hit_leads_to_its_round(local):
    turns = [message for n in range(1, 211) for message in (user(f"Question {n}"), says(f"Answer {n}"))]
    fill(local.store, chat_log(*turns, user("x " * 9000 + "<b>餘額不足</b>"), says("Sorry.")), weather("other"))
    listed = Drawn(local, "/conversations?q=余额")
    assert (len(listed.rows), listed.marks) == (1, ["餘額"])
    assert "<b>" not in listed.html.partition("<tbody>")[2]
    opened = Drawn(local, listed.link("round 211, user"))
    assert re.search(r'id="round-211".*?data-open.*?<mark class="found">餘額', opened.html)


def test_the_list_can_show_only_muted_findings(local):
    fill(local.store, weather("a", "bad_args"), weather("b", "id_mismatch"))
    calltape("mute", "--symptom", "bad_args")
    local.step()
    assert [row[1] for row in Drawn(local, "/conversations?symptom=muted").rows] == ["bad_args muted"]


def test_spans_without_messages_do_not_pass_for_healthy(local):
    whole, bare = genai_loop(), genai_loop("b" * 32)
    for each in bare:
        each["attributes"] = {k: v for k, v in each["attributes"].items() if not re.search("messages|call[.]", k)}
    with receiving() as client:
        client.post("/v1/traces", json=export(*whole)).raise_for_status()
        local.step()
        assert "without messages" not in Drawn(local, "/").text
        client.post("/v1/traces", json=export(*bare)).raise_for_status()
    warning = "Spans without messages: 1 of the newest 2."
    assert warning in calltape("symptoms").stderr
    assert warning in Drawn(local, "/").text
    page = Drawn(local, "/conversation?id=bbbb")
    assert "run by your code Function got not recorded It returned not recorded" in page.text
    assert "notice good" not in page.html


def test_a_damaged_conversation_spoils_only_its_own_row(workspace):
    store, damaged = workspace.store, weather("damaged", "id_mismatch", at=MIDNIGHT + DAY)
    [sound] = fill(store, weather("sound", "bad_args"))
    writer.add(store, [damaged])
    with store.writing() as connection:
        connection.execute(update(tables.spans).where(tables.spans.c.conversation_id == damaged.id).values(data=b"?"))
    assert Drawn(workspace, "/conversations").rows[0][1] == "waiting for diagnosis"
    workspace.step()
    assert [row[1] for row in Drawn(workspace, "/conversations").rows] == ["✕ damaged", "bad_args"]
    for view in (f"/conversation?id={damaged.id}", f"/replay?id={damaged.id}"):
        assert "is damaged and cannot be read" in Drawn(workspace, view).text
    for view in ("/", "/tools", "/tools?name=get_weather", "/cost", "/replay", f"/conversation?id={sound}"):
        assert "notice bad" not in Drawn(workspace, view).html


def test_a_muted_finding_leaves_the_counts_at_once(workspace, monkeypatch):
    [name] = fill(workspace.store, weather("a", "bad_args"))
    page = Drawn(workspace, f"/conversation?id={name}")
    assert not page.press(monkeypatch, re.search('data-action="(finding .*?)"', page.html)[1]).marks
    assert "No finding in 1 conversation" in Drawn(workspace, "/").text


def test_whatever_the_address_says_the_page_answers(workspace):
    [name] = fill(workspace.store, weather("a", "bad_args"))
    answers = {
        "/conversation": "No conversation",
        "/conversation?id=%00'--": "No conversation",
        "/?since=soon": "soon",
        "/?until=9999-12-31&since=0001-01-01": "calltape",
        "/conversations?page=" + "9" * 400: "No conversation matches",
        "/conversations?sort=id;&order=x&page=-1&cause=x": "Porto",
        "/conversations?symptom=%00x&user=%00&version=x&parent=x&offers=1": "No conversation matches",
        "/tools?name=nothing": "No tool was offered",
        f"/conversation?id={name}&page=²&raw=99": "Round 1",
        f"/replay?id={name}&view=nothing&round=99": "Round 2 of 2",
        f"/replay?id={name}&view=fork&with=nothing": "No conversation",
        f"/replay?id={name}&view=fork&round=x&tool=x": "Give the base URL first",
        f"/replay?id={name}&view=experiment&symptom=x": "with and without your edit",
    }
    for view, words in answers.items():
        assert words in Drawn(workspace, view).text, view


def test_a_long_conversation_opens_on_the_page_of_its_finding(local):
    log = [user("Look up every town.")]
    for n in range(250):
        arguments = {"city": f"Town {n}", **({"units": "kelvin"} if n == 220 else {})}
        answer = result("wrong" if n == 199 else f"call_{n}", {"degrees": n})
        log += [asks(call(f"call_{n}", "get_weather", arguments)), answer]
    [name] = fill(local.store, chat_log(*log, says("Done.")))
    assert Drawn(local, f"/conversation?id={name}").marks == ["wrong"]  # sent in round 201, and shown in round 200
    page = Drawn(local, f"/conversation?id={name}&symptom=bad_args")
    assert ("Rounds 201 to 251 of 251" in page.text, page.marks) == (True, ["kelvin"])
    assert "Town 199" in Drawn(local, f"/conversation{page.link('Previous')}").text


def test_an_import_replays_only_with_an_entry_and_only_where_running_is_on(local, monkeypatch, tmp_path):
    (tmp_path / "host.py").write_text("def answer(question):\n    open('ran', 'w').write('x')\n")
    (tmp_path / "pyproject.toml").write_text("[tool.calltape.replay]\nallow_io = ['ran']\n")
    (tmp_path / "ran").touch()
    [name] = fill(local.store, weather("a", "id_mismatch"))
    page = Drawn(local, f"/replay?id={name}&view=code").press(monkeypatch, f"replay {name}")
    assert "nothing to run" in page.text
    page.test.text_input[0].set_value("host:missing")
    assert re.search("notice bad.*missing", page.run().press(monkeypatch, f"replay {name}").html)
    page.test.text_input[0].set_value("host:answer")
    assert "Runs host:answer" in page.run().text
    local.may_run = False
    page.press(monkeypatch, f"replay {name} confirmed")
    assert (tmp_path / "ran").read_text() == ""
    local.may_run = True
    assert "undecided" in page.run().press(monkeypatch, f"replay {name}").text
    assert (tmp_path / "ran").read_text() == "x"


def test_a_whole_command_runs_only_after_its_own_button(local, model, monkeypatch, tmp_path):
    (tmp_path / "script.py").write_text(
        "import openai\nfrom calltape import tracer\ntracer.init()\nopen('runs', 'a').write('x')\n"
        "openai.OpenAI().chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hello'}])\n"
    )
    model.queue.append(says("Hello."))
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)
    local.step()
    [name] = queries.ids(local.store)
    (settings := tmp_path / "pyproject.toml").write_text("[tool.calltape.replay]\nallow_io = ['runs']\n")
    page = Drawn(local, f"/replay?id={name}&view=code").press(monkeypatch, f"replay {name}")
    assert "Run the whole command Runs python script.py" in page.text
    assert (tmp_path / "runs").read_text() == "x"
    assert "✓ passed" in page.press(monkeypatch, f"replay {name} confirmed").text
    assert (tmp_path / "runs").read_text() == "xx"
    settings.unlink()  # and so the sandbox throws the write away
    assert "✓ passed" in page.press(monkeypatch, f"replay {name} confirmed").text
    assert (tmp_path / "runs").read_text() == "xx"


def test_the_environment_s_key_goes_to_no_address_that_a_visitor_gives(local, model, monkeypatch):
    sent, headers = [], Endpoint.headers
    monkeypatch.setattr(Endpoint, "headers", lambda *given: sent.append(headers(*given)) or sent[-1])
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-environment")
    model.respond = lambda request: says("It is warm.")
    [name] = fill(local.store, weather("a", "bad_args"))
    for url, key in [("", ""), (f"{model.url}/other", ""), (f"{model.url}/other", "sk-of-the-visitor")]:
        page = Drawn(local, f"/replay?id={name}&view=fork")
        page.test.text_input("base-url").set_value(url)
        page.test.text_input("api-key").set_value(key)
        page.run().test.button[-1].click()
        assert "It is warm." in page.run().finish().text
        assert "sk-of" not in page.html + str(page.test.query_params)
    assert [each.get("Authorization") for each in sent] == [
        "Bearer sk-of-the-environment",
        None,
        "Bearer sk-of-the-visitor",
    ]
