import shutil
from contextlib import closing

from sqlalchemy import update

from calltape.dashboard.workspace import BATCH, Workspace
from calltape.tracer.store import queries, tables, writer
from calltape.tracer.store.opening import open_store
from tests.dashboard.drawing import Drawn
from tests.samples import MIDNIGHT, SECOND, fill, weather

MANY = 2 * BATCH + 5


def many():
    return [weather(f"n{n}", at=MIDNIGHT + n * SECOND) for n in range(MANY)]


def test_a_backlog_is_worked_off_newest_first_and_the_page_does_not_wait(store):
    writer.add(store, many())
    with closing(Workspace()) as workspace:
        workspace.step()
        done = [summary.name for summary in queries.summaries(store, queries.ids(store)) if summary.status]
        assert done == [f"n{n}" for n in range(MANY - 1, MANY - 1 - BATCH, -1)]
        assert f"Diagnosing, newest first: {BATCH} of {MANY}." in Drawn(workspace, "/").text
        assert [workspace.step() for _ in range(3)] == [BATCH, 5, 0]
        home = Drawn(workspace, "/").text
    assert "Diagnosing" not in home
    assert f"No finding in {MANY} conversations" in home


def test_what_other_rules_diagnosed_is_done_again_once(store):
    def diagnose_by_other_rules():
        with store.writing() as connection:
            connection.execute(update(tables.conversations).values(rules="other"))

    fill(store, *many())
    diagnose_by_other_rules()
    with closing(Workspace()) as workspace:
        assert [workspace.step() for _ in range(4)] == [BATCH, BATCH, 5, 0]
        diagnose_by_other_rules()
        assert workspace.step() == 0


def test_a_store_that_is_removed_and_made_again_is_followed(tmp_path):
    with closing(Workspace()) as workspace:
        for name in ("first", "second"):
            with open_store(create=True) as store:
                writer.add(store, [weather(name)])
            workspace.step()
            assert [f" {name} " in row[0] for row in Drawn(workspace, "/conversations").rows] == [True]
            shutil.rmtree(tmp_path / "store")
            workspace.step()
            assert "Record your first conversation" in Drawn(workspace, "/").text
