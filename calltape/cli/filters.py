"""The options that choose conversations, and opening a store for a report."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from calltape.cli import console
from calltape.cli.options import option
from calltape.tracer.errors import InputError
from calltape.tracer.reports.time_filters import moment

if TYPE_CHECKING:
    from calltape.tracer.store.database import Store
    from calltape.tracer.store.queries import Filter

_option = partial(option, panel="Filters")

Since = Annotated[
    str, _option("--since", "WHEN", "Start at an age (7d), today, yesterday or a time (2026-03-01T14:00).")
]
Until = Annotated[str, _option("--until", "WHEN", "End before this age, day or time.")]
Model = Annotated[str, _option("--model", "NAME", "Only conversations with this model.")]
Tool = Annotated[str, _option("--tool", "NAME", "Only conversations that call this tool, or have a finding about it.")]
Tag = Annotated[str, _option("--tag", "TAG", "Only conversations with this tag.")]
User = Annotated[str, _option("--user", "NAME", "Only this user's conversations.")]
Session = Annotated[str, _option("--session", "ID", "Only this session's conversations.")]
SymptomName = Annotated[str, _option("--symptom", "NAME", "Only conversations with this symptom, or `any`.")]


def filter_of(
    since: str = "",
    until: str = "",
    model: str = "",
    tool: str = "",
    tag: str = "",
    symptom: str = "",
    *,
    user: str = "",
    session: str = "",
) -> "Filter":
    from calltape.tracer.store.queries import Filter

    start, end = moment(since, "--since"), moment(until, "--until")
    where = Filter(start, end, model, tool, tag, one_symptom(symptom), user=user, session=session)
    if tag or session:
        from calltape.tracer.redaction.masking import project_redactor
        from calltape.tracer.reports.retrieval import as_shown

        where = as_shown(where, project_redactor())
    return replace(where, symptom="", faulty=True) if symptom == "any" else where


def one_symptom(name: str) -> str:
    """Refuses a list such as `--fail-on` takes. As a `--symptom` it would match nothing, and look like good news."""
    if "," in name or name != name.strip():
        raise InputError(f"--symptom takes the name of one symptom, not {name!r}.")
    return name


def symptom_names(given: list[str], flag: str, store: "Store | None" = None) -> set[str]:
    """Splits commas and refuses a typo, which would make a gate that cannot fail. `any` stays as it is."""
    if names := {name.strip() for text in given for name in text.split(",") if name.strip()}:
        from calltape.tracer.reports.symptom_names import check

        check(names, flag, store)
    return names


def diagnosed_store(db: str | None, *, missing_ok: bool = False) -> "Store":
    """Opens the store and diagnoses every conversation in it, with a progress bar."""
    from calltape.tracer.reports.profile_name import is_diagnosed
    from calltape.tracer.store.connect import open_store

    with ExitStack() as closing:
        store = closing.enter_context(open_store(db, missing_ok=missing_ok))
        if is_diagnosed(store):
            closing.pop_all()
            return store
    from calltape.tracer.reports.diagnosis import open_diagnosed

    with console.progress() as bar:
        task = bar.add_task("Diagnosing and indexing", visible=False)
        return open_diagnosed(
            db,
            missing_ok=missing_ok,
            progress=lambda done, total: bar.update(task, completed=done, total=total, visible=True),
        )


def say_if_empty(store: "Store", as_json: bool = False) -> bool:
    """Says so if the store is empty, in case it is the wrong one. With JSON output, it uses standard error."""
    from calltape.tracer.store import queries

    if empty := not queries.count(store, at_most=1):
        where = f"There is no store at {store.location}." if store.empty else f"The store at {store.location} is empty."
        words = f"Nothing is recorded yet. {where} Try `calltape run your_app.py`, or `calltape demo`."
        console.say(words, to=console.err if as_json else console.out)
    return empty
