import pytest

from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter, Summary
from tests.samples import DAY, MIDNIGHT, SECOND, fill, weather
from tests.support import chat_log, says, user


def names(store, where=None, **options):
    return [summary.name for summary in queries.summaries(store, queries.ids(store, where, **options))]


def test_a_summary_holds_the_conversation_s_figures(store):
    [name] = fill(store, weather("a", user="kim", session="s1", tags=["b", "a"]))
    question = "What is the weather in Porto?"
    head = (name, "a", question, "import", "scripted", "kim", "s1", "", "finished", "")
    assert list(queries.summaries(store, [name])) == [
        Summary(*head, MIDNIGHT, 3 * SECOND, 2, 1, 800, 40, 0, None, ["a", "b"])
    ]


def test_filters_choose_conversations(store):
    parent, *_ = fill(
        store,
        weather("sound", at=MIDNIGHT, city="成都", tags=["prod"], user="kim"),
        weather("args", "bad_args", at=MIDNIGHT + DAY, city="Straße 100%", model="other", session="s1"),
        weather("ids", "id_mismatch", at=MIDNIGHT + 2 * DAY, tags=["prod"]),
    )
    fill(store, weather("fork", "bad_args", at=MIDNIGHT + 3 * DAY, source="fork", parent_id=parent))
    wanted = {
        Filter(): ["fork", "ids", "args", "sound"],
        Filter(since=MIDNIGHT + DAY, until=MIDNIGHT + 2 * DAY): ["args"],
        Filter(model="other"): ["args"],
        Filter(tag="prod"): ["ids", "sound"],
        Filter(tag="prod", faulty=True): ["ids"],
        Filter(faulty=False): ["sound"],
        Filter(certain=True): ["ids", "args"],
        Filter(symptom="bad_args"): ["args"],
        Filter(symptom="bad_args", tool="send_email"): [],
        Filter(tool="get_weather"): ["ids", "args", "sound"],
        Filter(tool="send_email"): [],
        Filter(tool="send_email", offers=True): ["ids", "args", "sound"],
        Filter(search="成都"): ["sound"],
        Filter(search="STRASSE weather"): ["args"],
        Filter(search="%"): ["args"],
        Filter(search="P_rto"): [],
        Filter(search="'; --\0"): [],
        Filter(search=parent[:8]): ["sound"],
        Filter(user="kim"): ["sound"],
        Filter(session="s1"): ["args"],
        Filter(parent_id=parent): ["fork"],
    }
    assert {where: names(store, where) for where in wanted} == wanted
    assert {where: queries.count(store, where) for where in wanted} == {where: len(n) for where, n in wanted.items()}
    assert queries.choices(store) == {
        "model": ["scripted", "other"],
        "tool": ["get_weather", "send_email"],
        "tag": ["prod"],
    }


@pytest.mark.parametrize("descending", [True, False])
def test_pages_follow_one_another_in_the_chosen_order(store, descending):
    fill(store, *(chat_log(*[user("Hi"), says("Hello")] * rounds, name=f"{rounds}") for rounds in (3, 1, 5, 2, 4)))
    pages = [names(store, sort="round_count", descending=descending, limit=2, offset=start) for start in (0, 2, 4)]
    assert [name for page in pages for name in page] == sorted("12345", reverse=descending)
    assert queries.count(store, at_most=2) == 2


def test_text_that_an_engine_refuses_is_still_listed(store):
    odd = "a\0b\ud800" + "长" * 5000
    fill(store, weather(odd, "bad_args", city=odd, model=odd, tags=[odd, odd + "x"], user=odd))
    [summary] = queries.summaries(store, queries.ids(store, Filter(tag=odd, model=odd, user=odd, symptom="bad_args")))
    assert summary.name.startswith("a\ufffdb?长")
