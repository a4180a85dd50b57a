"""The page that asks a browser for the token, and how a token is read from an address."""

import re
from urllib.parse import parse_qsl, unquote, unquote_plus

import htpy as h
from markupsafe import Markup

_TOKEN = re.compile(r"(?:^|&)token=")
# The colours are those of frame.css.
_STYLE = """
:root { color-scheme: light dark; --line: light-dark(#e1e4ea, #2b303b); }
* { box-sizing: border-box; margin: 0; font: inherit; }
body { padding: 18vh 14px 14px; font: 14px/1.5 Inter, system-ui, sans-serif;
  background: light-dark(#f8f9fb, #111318); color: light-dark(#1b1f27, #e4e7ee); }
form { display: grid; gap: 12px; max-width: 400px; margin: auto; padding: 24px; border: 1px solid var(--line);
  border-radius: 10px; background: light-dark(#fff, #181b22); }
h1 { font-size: 18px; font-weight: 650; }
input, button { width: 100%; padding: 8px 12px; border: 1px solid light-dark(#9aa3b4, #5f6776); border-radius: 6px; }
button { border-color: #3b5bdb; background: #3b5bdb; color: #fff; font-weight: 500; cursor: pointer; }
[role=alert] { color: light-dark(#c2252d, #ff9592); font-weight: 600; }
"""
_WHERE = "Ask whoever started it. The token is in the link that calltape printed, or in their CALLTAPE_TOKEN."


def readings(query: str) -> list[tuple[str, str]]:
    """Gives each token that a query may mean, with the rest of the query.

    A form escapes the token. A person pastes it as it is, with any `+`, `%` or `&`.
    """
    if not (found := _TOKEN.search(query)):
        return []
    before, after = query[: found.start()], query[found.end() :]
    value, _, following = after.partition("&")
    splits = [(value, "&".join(filter(None, (before, following)))), (after, before)]
    return [
        (token, rest)
        for written, rest in splits
        for token in (written, unquote(written), unquote_plus(written).strip())
    ]


def html_of(query: str) -> str:
    """The form asks for the same address again, with the token. So a shared link still leads to its view."""
    tried = readings(query)
    kept = parse_qsl(tried[0][1] if tried else query)
    head = h.head[
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.title["Token · calltape"],
        h.link(rel="icon", href="data:,"),
        h.style[Markup(_STYLE)],
    ]
    form = h.form[
        h.h1["This dashboard needs its token"],
        h.p[_WHERE],
        (h.input(type="hidden", name=name, value=value) for name, value in kept if name != "token"),
        h.label["Token", h.input(type="password", name="token", required=True, autofocus=True)],
        bool(tried) and h.p(role="alert")["That is not its token. It may have changed when calltape was restarted."],
        h.button["Open the dashboard"],
    ]
    return str(h.html(lang="en")[head, h.body[form]])
