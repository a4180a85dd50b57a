import json
from pathlib import Path

import pytest
from sqlalchemy import func, select

from calltape.tracer.model import Failure, Recording
from calltape.tracer.reports.diagnosis import Diagnoser
from calltape.tracer.store import disk_space, findings_index, profiles, queries, retention, tables, text_index
from calltape.tracer.store.compression import decompress
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.queries import Filter
from tests.samples import MIDNIGHT, add_part, fill, weather
from tests.support import asks, call, calltape, calltape_json, chat_log, result, says, user


def found(store, search):
    return sorted(each.name for each in queries.summaries(store, queries.ids(store, Filter(search=search))))


def told(name, text):
    return chat_log(user("Look."), asks(call("c", "look", {})), result("c", text), says("Done."), name=name)


@pytest.mark.parametrize("few", [500, 0], ids=["rare", "common"])
def test_what_a_search_finds(store, monkeypatch, few):
    monkeypatch.setattr(text_index, "_FEW", few)
    texts = {
        "card": "Error: gift card balance is **not** enough",
        "apart": "The balance of your gift card is enough, is it not?",
        "hant": "您的帳戶餘額不足，請儲值。",
        "hans": "订单A12已发货",
        "json": json.dumps({"log": "first\nsecond <b>", "sky": "多云", "path": "C:\\temp"}),
        "code": "ReadTimeoutError for #W2378156 in C++ at the Café ＡＢＣ 😀",
        "other": "東京タワーへ 서울에서 สวัสดีครับ नमस्ते",
    }
    fill(store, *(told(name, text) for name, text in texts.items()))
    wanted = {
        "gift card balance is not enough": ["apart", "card"],
        '"gift card balance is not enough"': ["card"],
        "“balance is not”": ["card"],
        '"gift card" "of your"': ["apart"],
        "bal": ["apart", "card"],
        '"bal"': [],
        "alance": [],
        **{text: ["hant"] for text in ("余额", "餘額不足", "账户余额", "足", '"您"', "不足，请")},
        **{text: [] for text in ("额余", "余不", "足请")},
        **{text: ["hans"] for text in ("訂單", "单a12已", '"A12 已发"')},
        **{text: ["json"] for text in ("second", '"first second"', r"first\nsecond", "多云", r"\u591a\u4e91")},
        **{text: ["json"] for text in ("temp", r"C:\temp", '{"sky": "多云"}')},
        **{
            text: ["code"] for text in ("readtimeouterror", "TimeoutError", "2378156", "w2378", "c++", "cafe abc", "😀")
        },
        **{text: ["other"] for text in ("タワー", "东京", "서울", "ครับ", "नमस्ते")},
        **{text: [] for text in ('"', "* OR NEAR(", "a:b & !c | (d)", "_", "\\", "\ud800", "x" * 5000, "查询城市")},
    }
    assert {search: found(store, search) for search in wanted} == wanted


def test_no_part_of_a_long_text_is_left_out(store):
    numbers = [f"n{n} the" for n in range(20_000)]
    fill(store, told("long", " ".join([*numbers, "y" * 3000])))
    phrases = [" ".join(numbers[start : start + 40]) for start in range(0, 20_000, 777)]
    assert [phrase for phrase in [*phrases, "y" * 3000] if not found(store, f'"{phrase}"')] == []
    assert found(store, '"n5 the n7"') == []


def test_much_text_is_saved_in_several_transactions(store, monkeypatch):
    monkeypatch.setattr(findings_index, "_MOST_TEXT", 1)
    fill(store, weather("a"), weather("b"))
    assert (found(store, "porto"), Diagnoser(store).backlog()) == (["a", "b"], 0)


def test_all_that_was_said_run_and_found_is_searched(store):
    recording = weather("name", "bad_args", user="kim", session="visit", tags=["prod"], error=Failure("Crash", "boom"))
    recording.runs[0].output = "unsent"
    for exchange, prompt in zip(recording.exchanges, ("early", "late"), strict=True):
        exchange.request["messages"] = [{"role": "system", "content": prompt}, *exchange.request["messages"]]
    fill(store, recording)
    searches = ["name", "kim", "visit", "prod", "boom", "unsent", "early", "late", "call_1", "bad_args", "imperial"]
    assert [search for search in searches if not found(store, search)] == []


def test_conversations_with_the_words_together_come_first(store):
    cities = ["New York", "York New", "New York", "York New"]
    ids = fill(store, *(weather(f"{n}", at=MIDNIGHT + n, city=city) for n, city in enumerate(cities)))
    pages = [
        queries.best_first(store, Filter(search="new york"), limit=n, offset=at) for at, n in ((0, 1), (1, 2), (3, 9))
    ]
    assert pages == [[ids[2]], [ids[0], ids[3]], [ids[1]]]


def passages(store):
    with store.reading() as connection:
        return connection.scalar(select(func.count()).select_from(tables.passages))


def test_shared_text_is_indexed_once_and_stays_until_its_last_conversation_goes(store):
    [first] = fill(store, told("a", "shared " * 50))
    alone = passages(store)
    [second] = fill(store, told("b", "shared " * 50))
    assert passages(store) == alone + 2  # its id and its name
    retention.remove(store, [first])
    assert found(store, "shared") == ["b"]
    retention.remove(store, [second])
    assert passages(store) == 0
    fill(store, told("c", "else"))
    assert found(store, "shared") == []


def test_text_that_a_conversation_has_lost_is_not_found_and_goes_with_it(store):
    recording = weather("a")
    recording.runs[0].output = "pending"
    fill(store, recording)
    recording.runs[0].output = "final"
    add_part(store, Recording(recording.id, runs=recording.runs))
    Diagnoser(store).refresh()
    assert (found(store, "pending"), found(store, "final")) == ([], ["a"])
    retention.remove(store, [recording.id])
    assert passages(store) == 0


@pytest.mark.parametrize("command", [["delete", "--user", "kim"], ["prune", "--older-than", "2025-03-01T00:00:01Z"]])
def test_the_words_of_a_deleted_conversation_are_in_no_file(command):
    with open_store(create=True) as store:
        for n in range(20):  # each is a segment of FTS5's
            fill(store, weather(f"{n}", at=MIDNIGHT * 2))
            fill(store, weather(f"gone {n}", city=f"qqzyxwv{n} 機密", user="kim"))
        disk_space.compact(store)
        assert b"zyxwv" in store.location.path.read_bytes()
        calltape(*command, "--yes")
        on_disk = b"".join(path.read_bytes() for path in store.location.path.parent.rglob("*") if path.is_file())
        assert [word for word in ("zyxwv", "机密") if word.encode() in on_disk] == []
        assert len(found(store, "porto")) == 20


def test_a_masked_secret_cannot_be_found_even_if_its_rule_came_later(store):
    key, phone = "sk-" + "aB3dE5gH7j" * 5, "13800138000"
    fill(store, weather("a", "bad_args", city=f"{key} 电话{phone}", session=phone))
    assert (found(store, key), found(store, key[3:12]), found(store, phone)) == ([], [], ["a"])
    Path("pyproject.toml").write_text("[tool.calltape.record]\nredact = ['1[3-9][0-9]{9}']\n")
    assert [calltape_json("list", "--search", text) for text in (phone, phone[:7], f"话{phone}")] == [[], [], []]
    assert phone not in calltape("list", "--search", "电话").stdout
    profiles.keep_one(store, Diagnoser(store).version)
    with store.reading() as connection:
        kept = connection.scalars(select(tables.passages.c.words)).all()
    text = " ".join(decompress(words).decode() if store.is_sqlite else words for words in kept)
    assert ("redacted" in text, phone in text) == (True, False)
