"""Refuses a mistyped symptom, which would match nothing and look like good news."""

from difflib import get_close_matches
from typing import TYPE_CHECKING

from calltape.tracer import config
from calltape.tracer.errors import InputError
from calltape.tracer.jsontext import as_dict
from calltape.tracer.symptoms.catalogue import SYMPTOMS

if TYPE_CHECKING:
    from calltape.tracer.store.database import Store


def check(names: set[str], option: str, store: "Store | None" = None) -> None:
    """Raises InputError, which names the nearest symptom. Those that the store has found count too."""
    known = {*SYMPTOMS, "any"}
    if store and names - known:
        from calltape.tracer.reports.symptom_table import symptom_table
        from calltape.tracer.store.queries import Filter

        known.update(row.symptom for row in symptom_table(store, Filter()).rows)
    # A rule of the user's may give any name, so there only a near miss is taken for a typo.
    likeness = 0.8 if as_dict(config.settings().get("symptoms")).get("rules") else 0
    for name in sorted(names - known):
        if near := get_close_matches(name.lower(), known - {"any"}, 1, likeness):
            listed = f"The symptoms are {', '.join(SYMPTOMS)}."
            raise InputError(f"{option}: no symptom is called {name!r}. Did you mean {near[0]}? {listed}")
