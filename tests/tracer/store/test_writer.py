import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select, update

from calltape.tracer.errors import DamageError, UnknownIdError
from calltape.tracer.model import Action, Entry, Exchange, Failure, Recording, Scope, ToolRun
from calltape.tracer.store import loader, queries, tables, writer
from calltape.tracer.store.encode import Packer
from calltape.tracer.store.packet import loss_packet
from tests.samples import MIDNIGHT, add_part, weather
from tests.support import asks, call, chat_log, result, says, user

ODD = "NUL \0, a lone \ud800, 中文, 🙂, '; DROP TABLE spans; --"


def rows(store, table):
    with store.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_every_field_comes_back_as_it_went_in(store):
    failure = Failure("KeyError", ODD, "builtins", "Traceback", {"args": [ODD]})
    entry = Entry("/srv", ["app.py"], "app:answer", "/srv/app.py", {"question": ODD}, "ab")
    scope = Scope(ODD, "capture", True, 1, 9, ODD, "s", [ODD], "b" * 32, 2, failure, entry, "cut", {"f": {"x": 1}})
    request = {"model": ODD, "messages": [user(ODD), says("x" * 500)], "tools": [{"name": ODD * 9}], "n": 2**70}
    exchange = Exchange("e", "anthropic", request, "u", 500, ODD + "\n", True, False, failure, 3, True, 2, 3, 4)
    run = ToolRun("r", ODD, "discovered", ODD, "e", 0, {ODD: 1}, [ODD], failure, "generator", True, False, 5, 6)
    tail = Exchange("t", request={"messages": []})
    recording = Recording("a" * 32, scope, [exchange], [run], [Action("a", "timeout", ODD, "e", "c", "f", 7)], tail)
    writer.add(store, [recording])
    stored = loader.recording(store, "aaa")
    assert stored == recording
    assert list(stored.exchanges[0].request) == list(request)


@pytest.mark.parametrize("output", [0, False, "", [], {}, 0.0, None])
def test_an_empty_output_keeps_its_type(store, output):
    writer.add(store, [Recording("a" * 32, runs=[ToolRun("r", "f", output=output)])])
    assert repr(loader.recording(store, "a").runs[0].output) == repr(output)


def test_each_message_is_stored_once(store):
    log = [user("Count.")]
    for n in range(40):
        log += [asks(call(f"c{n}", "get_weather", {"city": str(n)})), result(f"c{n}", "the same answer")]
    writer.add(store, [chat_log(*log, name="one"), chat_log(*log, name="two")])
    assert rows(store, tables.blobs) == len(log) + 1  # and the list of tools
    assert rows(store, tables.links) == 2 * (len(log) + 1)


def test_a_large_batch_is_compressed_before_other_writers_must_wait(store, monkeypatch):
    steps, compress, writing = [], writer.compress, store.writing
    monkeypatch.setattr(writer, "compress", lambda data: steps.append("compress") or compress(data))
    monkeypatch.setattr(store, "writing", lambda: steps.append("lock") or writing())
    log = chat_log(user("长" * writer._LOCKED_BYTES), says("Hello"))
    writer.add(store, [log])
    assert steps[steps.index("lock") - 1 :] == ["compress", "lock"]
    assert loader.recording(store, log.id) == log


def test_adding_twice_adds_nothing(store):
    assert writer.add(store, [weather("a"), weather("a")]) == 1
    assert writer.add(store, [weather("a"), weather("b")]) == 1
    assert queries.count(store) == 2


def test_a_moved_log_keeps_its_date(store):
    log = chat_log(user("Hi"), says("Hello"))
    writer.add(store, [log], {log.id: MIDNIGHT})
    assert [summary.started_at for summary in queries.summaries(store, [log.id])] == [MIDNIGHT]


def test_packets_may_arrive_in_any_order_and_again(store):
    recording, packer = weather("a"), Packer()
    packets = [
        packer.pack(recording.id, Exchange(e.id, request=e.request, finished=False)) for e in recording.exchanges
    ]
    packets += [packer.pack(recording.id, part) for part in (*recording.exchanges, *recording.runs, recording.scope)]
    for packet in random.Random(1).sample(packets * 2, 2 * len(packets)):
        writer.write(store, [packet])
    assert loader.recording(store, recording.id) == recording


def test_spans_of_one_trace_merge_and_leave_its_scope(store):
    whole = weather("a")
    add_part(store, Recording(whole.id, whole.scope, whole.exchanges[1:]))
    add_part(store, Recording(whole.id, exchanges=whole.exchanges[:1], runs=whole.runs))
    assert loader.recording(store, whole.id) == whole


def test_writers_side_by_side_lose_nothing(store):
    batches = [
        [weather(f"{n}", city=f"city {n % 7}") for n in random.Random(k).sample(range(60), 30)] for k in range(8)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: writer.add(store, batch), batches))
    wanted = {recording.id: recording for batch in batches for recording in batch}
    assert dict(loader.recordings(store, queries.ids(store))) == wanted


def test_a_loss_is_counted_once(store):
    notes = [loss_packet("a", "disk full", 2), loss_packet("b", "disk full")]
    writer.write(store, notes)
    writer.write(store, notes)
    assert queries.losses(store) == {"disk full": 3}


def test_an_id_is_found_by_a_unique_start(store):
    writer.add(store, [Recording("ab" + "0" * 30), Recording("ac" + "f" * 30)])
    assert loader.resolve(store, " AC ") == "ac" + "f" * 30
    with pytest.raises(UnknownIdError, match="Several ids start with 'a'"):
        loader.resolve(store, "a")
    for wrong in ("b", "", "%", "a_", "ab" + "0" * 31):
        with pytest.raises(UnknownIdError, match="No conversation"):
            loader.resolve(store, wrong)


def test_damage_spoils_only_its_own_conversation(store):
    broken, sound = weather("a"), weather("b")
    writer.add(store, [broken, sound])
    with store.writing() as connection:
        connection.execute(update(tables.spans).where(tables.spans.c.conversation_id == broken.id).values(data=b"?"))
    found = dict(loader.recordings(store, [broken.id, sound.id]))
    assert isinstance(found[broken.id], DamageError)
    assert found[sound.id] == sound
