import json
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calltape.tracer.reader.conversation import read
from calltape.tracer.search import words
from calltape.tracer.search.hits import hits
from tests.support import asks, call, chat_log, result, says, user


def shown(search, *messages):
    found = hits(read(chat_log(*messages)), search, 3)
    return [(hit.place, "".join(f"<{p}>" if n % 2 else p for n, p in enumerate(hit.parts))) for hit in found]


def test_a_hit_marks_the_words_as_they_were_written():
    log = [user("Straße, 餘額 and KeyError"), says("Fine.")]
    assert shown("error 余额 strasse", *log) == [("round 1, user", "<Straße>, <餘額> and Key<Error>")]


def test_the_phrase_is_shown_rather_than_its_scattered_words():
    log = [user("Is my card a gift?"), asks(call("c", "pay", {})), result("c", "word " * 99 + "Gift\ncard"), says(".")]
    assert shown("gift card", *log) == [("round 2, result", "…word word word word word word word <Gift card>")]


def test_the_first_hits_show_every_word_and_a_system_prompt_comes_last():
    log = [{"role": "system", "content": "red"}, user("red one"), says("red two"), user("red three"), says("blue")]
    assert [text for _, text in shown("red blue", *log)] == ["<red> one", "<blue>", "<red> two"]


@pytest.mark.parametrize(
    ("text", "search"),
    [
        *((spell("\x1b[1;31mFAILED\x1b[0m twice"), '"failed twice"') for spell in (str, repr, json.dumps)),
        *((spell("100\xa0euros"), "euros") for spell in (repr, json.dumps)),
        (json.dumps("错误\u3000timeout"), "timeout"),
        (json.dumps({"text": json.dumps({"sky": "多云"})}), "多云"),
        (normalize("NFD", "서울에서 がっこう"), "서울 がっこう"),
        ("ﾃﾞｰﾀ", "データ"),
        ("infor\xadmation", "information"),
        ("مُحَمَّد שָׁלוֹם", "محمد שלום"),
        ("getUserId findOrderById listS3Buckets HTTP404Error parseJSON", "user order buckets 404 error json"),
    ],
)
def test_colours_escapes_and_spellings_hide_no_word(text, search):
    assert len(shown(f"{search} hello", user("Hello."), says(text))) == 2
    passages = words.passages(words.unescaped(text))
    assert [term.typed for term in words.terms(search) if not any(map(term.is_in, passages))] == []


@given(
    st.lists(st.text(st.characters(exclude_characters='"“”\\') | st.sampled_from("a1 天氣"), max_size=9), min_size=3)
)
def test_whatever_is_copied_from_between_two_spaces_is_found_and_placed(parts):
    text = " ".join(parts)
    for term in words.terms(f'{parts[1]} "{parts[1]} {parts[2]}"'):
        assert any(map(term.is_in, words.passages(text)))
        assert words.places(text, term)
