from calltape import replay
from calltape.tracer.reader.conversation import read
from tests.samples import fill, weather
from tests.support import asks, call, chat_log, result, says, user


def test_a_loaded_conversation_displays_as_a_chat_with_its_findings_in_place(store):
    [name] = fill(store, weather("a", "bad_args", city="成都"))
    conversation = replay.load(name)
    assert repr(conversation) == f"<Conversation {name[:8]} 'What is the weather in 成都?': 2 rounds, bad_args>"
    page = conversation._repr_html_()
    places = [page.index(text) for text in ("Round 1", "in 成都?", "get_weather(", "bad_args:", "Round 2", "It is 21")]
    assert (places == sorted(places), page.count("[call_1] get_weather(")) == (True, 1)


def test_recorded_text_stays_text_and_a_long_conversation_is_cut():
    hostile = "<script>\ud800" * 9000
    turn = [user(hostile), asks(call(hostile, hostile, hostile)), result(hostile, hostile), says(hostile)]
    page = read(chat_log(*turn, *[user("Hi"), says("Hello")] * 60, model="<script>"))._repr_html_().encode()
    assert (b"<script" in page, b"12 more are in" in page, len(page) < 200_000) == (False, True, True)
