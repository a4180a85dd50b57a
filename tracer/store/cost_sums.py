"""Keeps each conversation's cost ledgers, and reads their sums. `ledger_sums` always sums `ledgers`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Select, delete, select, update

from calltape.tracer.cost.ledger import Ledger, add, called_tools
from calltape.tracer.jsontext import dumps, loads
from calltape.tracer.store import profiles, queries, rollup_queries
from calltape.tracer.store.compression import compress, decompress
from calltape.tracer.store.database import Store, insert_into
from calltape.tracer.store.queries import Filter
from calltape.tracer.store.tables import ALL_DAYS, ANY, DAY, ledger_sums, ledgers, storable_name

Row = dict[str, Any]


def _packed(ledger: Ledger) -> bytes:
    return compress(dumps(ledger, sort_keys=True))


def _unpacked(data: bytes) -> Ledger:
    ledger: Ledger = loads(decompress(data))
    return ledger


def rows_of(by_model: Mapping[str | None, Ledger], started_at: int) -> list[Row]:
    """As with marks, the `overall` row of a conversation with one model is that model's row too."""
    own = {storable_name(model): ledger for model, ledger in by_model.items() if model is not None}
    if len(own) == 1:
        keyed = {(model, True): by_model[None] for model in own}
    else:
        keyed = {(model, False): ledger for model, ledger in own.items() if model}
        keyed |= {(ANY, True): by_model[None]} if by_model else {}
    return [
        {"model": model, "overall": overall, "started_at": started_at, "data": _packed(ledger)}
        for (model, overall), ledger in keyed.items()
    ]


class Changes:
    """Changes to `ledger_sums`, gathered so that each row is written once."""

    def __init__(self) -> None:
        self._ledgers = defaultdict[tuple[int, str, int, str, bool], Ledger](dict)

    def count(self, profile: int, rows: Sequence[Row], tags: Sequence[str], sign: int) -> None:
        for row in rows:
            ledger = _unpacked(row["data"])
            for tag in (ANY, *tags):
                for day in (ALL_DAYS, row["started_at"] // DAY):
                    add(self._ledgers[profile, tag, day, row["model"], row["overall"]], ledger, sign)

    def apply(self, connection: Connection) -> None:
        c, names = ledger_sums.c, ledger_sums.primary_key.columns.keys()
        # It makes the row or locks it, so that no other writer comes between reading the sum and writing it.
        claim = insert_into(connection, ledger_sums).on_conflict_do_update(index_elements=names, set_={"data": c.data})
        for values, change in sorted(self._ledgers.items()):
            key = dict(zip(names, values, strict=True))
            connection.execute(claim, {**key, "data": _packed({})})
            total = add(_unpacked(connection.execute(select(c.data).filter_by(**key)).scalar_one()), change)
            write = update(ledger_sums).values(data=_packed(total)) if total else delete(ledger_sums)
            connection.execute(write.filter_by(**key))


def ever_called(store: Store) -> set[str]:
    """Names the tools that any conversation of the store calls, if only in the history that it starts with."""
    return called_tools(total(store, Filter()))


def total(store: Store, where: Filter) -> Ledger:
    """Sums the ledgers of the diagnosed conversations that match. With a model, only its rounds count."""
    ledger: Ledger = {}
    with profiles.reading(store) as connection:
        for query in list(_queries(connection, store.profile, where)):
            for data in connection.scalars(query):
                add(ledger, _unpacked(data))
    return ledger


def _queries(connection: Connection, profile: int, where: Filter) -> Iterator[Select[bytes]]:
    if where.tool:  # no sums are kept by tool
        chosen = ledgers.c.conversation_id.in_(queries.matching(connection, profile, where))
        yield select(ledgers.c.data).where(
            chosen, ledgers.c.profile + 0 == profile, *queries.counted_rounds(ledgers, where)
        )
        return
    for table, conditions in rollup_queries.sources(connection, profile, where, ledger_sums, ledgers):
        yield select(table.c.data).where(*conditions, *queries.counted_rounds(table, where))
