"""`calltape delete`."""

from collections import Counter
from typing import Annotated

import typer

from calltape.cli import confirm_delete, console
from calltape.cli.options import Db
from calltape.tracer.errors import InputError
from calltape.tracer.redaction import masking, masks
from calltape.tracer.reports.presentation import counted
from calltape.tracer.store import loader, retention
from calltape.tracer.store.connect import open_store
from calltape.tracer.store.database import Store


def command(
    prefixes: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Conversations to delete.")] = None,
    user: Annotated[str, typer.Option(metavar="NAME", help="Delete all of this user's conversations.")] = "",
    yes: confirm_delete.Yes = False,
    dry_run: confirm_delete.DryRun = False,
    db: Db = None,
) -> None:
    """Delete conversations with their forks and children, and any content that only they use."""
    if bool(prefixes) == bool(user):
        raise InputError("Give conversation ids, or --user NAME.")
    with open_store(db) as store:
        named, nameless = (
            _of_user(store, user) if user else ([loader.resolve(store, p) for p in prefixes or ()], Counter[str]())
        )
        if not (ids := retention.with_descendants(store, named)):
            console.out.print(console.plain(f"No conversation belongs to the user {user!r}."))
        elif confirm_delete.agreed(counted(len(ids), "conversation"), store, yes, dry_run):
            confirm_delete.finish(store, retention.remove(store, ids), reclaim=False)
    for mask, _ in nameless.most_common(1):
        raise InputError(
            f"calltape 0.1 masked the user of {counted(nameless.total(), 'conversation')} beyond recognition, so this "
            f"user's may be left. Find them with `calltape list --user {mask!r}`, and delete them by id."
        )


def _of_user(store: Store, user: str) -> tuple[list[str], Counter[str]]:
    """The user's conversations, and, by mask, how many more may be theirs but have no fingerprint."""
    found, bare_masks = [], Counter[str]()
    for name, scope in loader.scopes(store):
        if masking.is_user(scope, user):
            found.append(name)
        elif masks.is_in(scope.user) and not scope.user_fingerprint:
            bare_masks[scope.user] += 1
    # With nothing found, the rule may have been given in code, and then any of those masks may be this user's.
    own = masks.untagged(masking.project_redactor().text(user))
    return found, +Counter({own: bare_masks[own]}) if found else bare_masks
