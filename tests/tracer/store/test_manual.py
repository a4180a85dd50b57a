"""No Citus runs here, so its statements in docs/store.md are held to the tables instead."""

import re

from calltape.tracer.store.tables import metadata
from tests import docs


def test_the_citus_statements_place_every_table_by_a_column_of_its_key():
    placed = {}
    for statement in docs.blocks("store.md", "sql")[0].split(";")[:-1]:
        call, _, array = statement.partition("FROM")
        words = re.findall(r"'(\w+)'", call.partition("colocate_with")[0])
        names = re.findall(r"'(\w+)'", array) or [words.pop(0)]
        placed |= {name: set(words) for name in names}
    assert placed.keys() == metadata.tables.keys()
    assert [name for name, table in metadata.tables.items() if placed[name] - {*table.primary_key.columns.keys()}] == []
