"""Draws a page with Streamlit's own runner and no browser."""

import html
import re
import sys
from urllib.parse import parse_qsl

from streamlit.testing.v1 import AppTest

from calltape.dashboard import app
from calltape.dashboard.ui import js_bridge
from tests.dashboard.serving import PATIENCE


class Drawn:
    def __init__(self, workspace, view):
        path, _, query = view.removeprefix("/").partition("?")
        self.test = AppTest.from_string("import streamlit as st; st.session_state.draw()", default_timeout=PATIENCE)
        self.test.session_state.draw = lambda: app.draw_page(workspace, path)
        self.test.query_params.update(parse_qsl(query))
        self.run()

    def run(self):
        program = sys.modules["__main__"]
        try:
            assert not self.test.run().exception
        finally:
            sys.modules["__main__"] = program  # Streamlit leaves its script there, for a later test's workers to run
        self.html = "".join(
            element.proto.body for element in self.test.get("html") if "<style>" not in element.proto.body
        )
        self.text = words(self.html)
        return self

    def finish(self):
        """Draws the page again, as a browser would, until its run of calls to a model has ended."""
        while any(button.label == "Stop" for button in self.test.button):
            self.run()
        return self

    def press(self, monkeypatch, action):
        """Whether or not the page offers it, as a visitor's own script could."""
        with monkeypatch.context() as patch:
            patch.setattr(js_bridge, "listen", lambda paths: None)
            self.test.session_state.pressed = tuple(action.split())
            return self.run()

    @property
    def rows(self):
        bodies = "".join(re.findall("<tbody>.*?</tbody>", self.html))
        return [[*map(words, re.findall("<td.*?</td>", row))] for row in re.findall("<tr>.*?</tr>", bodies)]

    @property
    def marks(self):
        return [*map(words, re.findall("<mark.*?</mark>", self.html))]

    def link(self, text):
        links = re.findall(r'<a [^>]*?href="([^"]*)".*?>(.*?)</a>', self.html)
        return next(html.unescape(href) for href, inside in links if text in words(inside))


def words(markup):
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup)).split())
