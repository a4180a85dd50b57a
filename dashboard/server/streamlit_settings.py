"""Gives Streamlit our settings alone. A user's .streamlit folder and variables could move our app or open it up."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import streamlit as st

# Fonts are the system's, so that Chinese matches Latin text and nothing is fetched.
_SANS = 'Inter, system-ui, "Segoe UI", "PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC", sans-serif'
_MONO = '"Source Code Pro", ui-monospace, Menlo, Consolas, "PingFang SC", "Noto Sans CJK SC", monospace'
_COLOURS = {  # light, dark; they go with those of frame.css
    "primaryColor": ("#3b5bdb", "#5c7cfa"),
    "backgroundColor": ("#f8f9fb", "#111318"),
    "secondaryBackgroundColor": ("#ffffff", "#181b22"),
    "codeBackgroundColor": ("#eef0f4", "#20242d"),
    "textColor": ("#1b1f27", "#e4e7ee"),
    "borderColor": ("#e1e4ea", "#2b303b"),
}
_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.level": "warning",
    "runner.postScriptGC": False,  # a full collection after every page costs more than the page
    "secrets.files": [],
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 14,
    "theme.baseRadius": "6px",
    "theme.codeFont": _MONO,
    "theme.font": _SANS,
    "theme.showWidgetBorder": True,
    **{f"theme.light.{name}": light for name, (light, _) in _COLOURS.items()},
    **{f"theme.dark.{name}": dark for name, (_, dark) in _COLOURS.items()},
}


def load() -> None:
    """Call it before any thread starts, and before anything else asks Streamlit for a setting.

    Streamlit reads its settings once, from the environment and from config.toml in the home and the working folder.
    `App.run` takes settings too, but only on top of the user's, and it cannot serve on a socket that we hold.
    """
    with tempfile.TemporaryDirectory(prefix="calltape-") as folder, contextlib.chdir(folder), _at_home_in(folder):
        (file := Path(".streamlit", "config.toml")).parent.mkdir()
        file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in _OPTIONS.items()), "utf-8")
        if unheeded := [name for name, value in _OPTIONS.items() if st.get_option(name) != value]:
            raise RuntimeError(f"Streamlit had read its settings already, and ignores {', '.join(unheeded)}.")


@contextlib.contextmanager
def _at_home_in(folder: str) -> Iterator[None]:
    """Also hides Streamlit's variables. All are put back, since a replayed program may be a Streamlit app."""
    homes = dict.fromkeys(("HOME", "USERPROFILE"), folder)
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name in homes or name.startswith("STREAMLIT_")}
    os.environ.update(homes)
    try:
        yield
    finally:
        for name in homes:
            del os.environ[name]
        os.environ.update(hidden)
