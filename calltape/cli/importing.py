"""`calltape import`."""

import gzip
import itertools
from pathlib import Path

from calltape.cli.console import out
from calltape.cli.options import Db
from calltape.tracer.formats.chatlog import recording_of
from calltape.tracer.formats.jsontext import as_text, loads
from calltape.tracer.store import writer
from calltape.tracer.store.opening import open_store


def command(files: list[Path], db: Db = None) -> None:
    """Import JSON Lines of {id, tools, messages}, gzipped or not."""
    new = 0
    with open_store(db, create=True) as store:
        for path in files:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                logs = (loads(line) for line in file if line.strip())
                while batch := list(itertools.islice(logs, 200)):
                    requests = [{k: log[k] for k in ("model", "tools", "messages") if k in log} for log in batch]
                    names = [as_text(log.get("id")) for log in batch]
                    new += writer.add(store, list(map(recording_of, names, requests)))
    out.print(f"Imported {new} conversations.")
