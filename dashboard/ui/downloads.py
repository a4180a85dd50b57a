"""Download buttons. A file is made only when it is asked for, and a spreadsheet takes no cell of it for a formula."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Mapping

import pandas as pd
import streamlit as st

from calltape.dashboard.ui.markup import visible

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def csv_of(rows: Iterable[Mapping[str, object]], header: Iterable[str] = ()) -> bytes:
    """Writes CSV with a byte order mark, without which Excel misreads Chinese. With a `header`, no rows are needed."""
    cells = [{name: _inert(cell) for name, cell in row.items()} for row in rows]
    table = pd.DataFrame(cells, columns=list(header) or None, dtype=object)
    return table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n").encode("utf-8-sig")


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return "'" * (cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in ("\t", "\r")) + visible(cell)


def zip_of(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def button(label: str, name: str, make: Callable[[], bytes], help: str | None = None) -> None:
    st.download_button(
        label, make, name, key=f"download-{name}", on_click="ignore", icon=":material/download:", help=help
    )
