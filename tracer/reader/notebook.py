"""How a conversation displays in a notebook: as a chat, with each finding in its round."""

import html
from collections import Counter
from collections.abc import Iterator

from calltape.tracer.model import Conversation, Finding
from calltape.tracer.reader.transcript import lines

_MOST_ROUNDS, _MOST_LINES = 50, 100
_SHOWN, _UNFOLDED = 400, 8000  # characters of a text
# Inline, as notebooks strip style sheets. Translucent colours suit a light theme and a dark one.
_LINE = "display:flex;gap:1em;margin:2px 0;padding:3px 8px;border-radius:6px;background:{}"
_TEXT = "min-width:0;white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
_WASHES = {"user": "#5c7cfa22", "assistant": "#8881", "certain": "#e0313133", "suspected": "#f0b13c33"}
_CODE = ("call", "result", "ran", "error")


class Displayed(Conversation):
    """What `read` gives. The data model itself knows nothing of display."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Conversation {self.id[:8]} {self.question[:60]!r}: {self._about()}>"

    def _about(self) -> str:
        symptoms = Counter(finding.symptom for finding in self.findings if not finding.muted)
        return ", ".join([f"{len(self.rounds):,} round{'s' * (len(self.rounds) != 1)}", *symptoms])

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(self._blocks())}</div>'

    def _blocks(self) -> Iterator[str]:
        yield f"<p><b>Conversation {_escaped(self.id[:8])}</b> · {_escaped(self._about())}</p>"
        shown = self.steps[:_MOST_ROUNDS]
        for step in shown:
            title = "After the last reply" if step is self.tail else f"Round {step.number}"
            yield f'<div style="margin-top:.8em"><b>{title}</b> <small>{_escaped(step.model)}</small></div>'
            said = list(lines(self, step))
            yield from (_line(label, text, label) for label, text in said[-_MOST_LINES:])
            if earlier := said[:-_MOST_LINES]:
                yield f"<p>This round has {len(earlier):,} earlier lines, in its <code>messages</code>.</p>"
            yield from (_finding(finding) for finding in self.findings if finding.round == step.number)
        if later := self.steps[_MOST_ROUNDS:]:
            yield f"<p>{len(later):,} more are in <code>rounds</code>.</p>"
        yield from map(_finding, [each for each in self.findings if not 0 < each.round <= len(shown)][:_MOST_LINES])


def _finding(finding: Finding) -> str:
    text = f"{finding.symptom}: {finding.message}" + f"\nFix: {finding.remedy}" * bool(finding.remedy)
    standing = "muted" if finding.muted else finding.confidence
    return _line(f"✗ {standing}", text, standing)


def _line(label: str, text: str, kind: str) -> str:
    body = _escaped(text[:_SHOWN])
    if rest := text[_SHOWN:]:
        more = _escaped(rest[:_UNFOLDED]) + "…" * (len(rest) > _UNFOLDED)
        body += f'<details><summary style="opacity:.6">{len(rest):,} more characters</summary>{more}</details>'
    style = _TEXT + ";font-family:monospace" * (kind in _CODE)
    who = f'<small style="flex:0 0 7em;opacity:.7">{_escaped(label[:20])}</small>'
    frame = _LINE.format(_WASHES.get(kind, "none"))
    return f'<div style="{frame}">{who}<div dir="auto" style="{style}">{body}</div></div>'


def _escaped(text: str) -> str:
    """A notebook's file cannot hold a lone surrogate."""
    return html.escape(text.encode("utf-8", "backslashreplace").decode())
