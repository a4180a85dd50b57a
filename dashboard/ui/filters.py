"""The filters that the reports share: time, model, tool and tag, and those that a link sets: user and session."""

from calltape.dashboard.ui import query_params
from calltape.dashboard.ui.workspace import Workspace
from calltape.tracer.reports.retrieval import as_shown
from calltape.tracer.reports.time_filters import moment
from calltape.tracer.store import queries
from calltape.tracer.store.queries import Filter

_AGES = {
    "": "All time",
    "1h": "Last hour",
    "today": "Today",
    "24h": "Last 24 hours",
    "yesterday": "Since yesterday",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
_NAMES = ("model", "tool", "tag", "user", "session")
_MOST_CHOICES = 500


def carried() -> dict[str, query_params.Value]:
    """Gives the current filters, for links that keep them."""
    return {name: query_params.value(name) for name in ("since", "until", *_NAMES)}


def draw(workspace: Workspace, *, tool: bool = True) -> Filter:
    """Draws the filters in the current container. A filter with nothing to choose is left out."""
    query_params.choice("since", "Time", _AGES, width=140)
    if until := query_params.value("until"):
        query_params.choice("until", "Until", {"": "Until now", until: f"Until {until}"})
    known = queries.choices(workspace.store)
    for name in _NAMES:
        values = known.get(name, [])
        if (values or query_params.value(name)) and (tool or name != "tool"):
            options = {"": f"All {name}s"} | {value: value for value in values[:_MOST_CHOICES]}
            if name not in known:  # there are too many to offer, and a name alone would not say what it is
                options[query_params.value(name)] = f"{name}: {query_params.value(name)}"
            query_params.choice(name, name.capitalize(), options)
    start, end = (moment(query_params.value(name), name) for name in ("since", "until"))
    model, chosen_tool, tag, user, session = map(query_params.value, _NAMES)
    return as_shown(
        Filter(start, end, model, chosen_tool, tag, user=user, session=session), workspace.diagnoser.redactor
    )
