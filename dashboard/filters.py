"""The filters that the reports share: time, model, tool and tag."""

from calltape.dashboard import address
from calltape.tracer.moments import moment
from calltape.tracer.store import queries
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Filter

_AGES = {"": "All time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}
_MOST_CHOICES = 500


def carried() -> dict[str, address.Value]:
    """For links that keep the filters."""
    return {name: address.value(name) for name in ("since", "until", "model", "tool", "tag")}


def chosen() -> Filter:
    since, until = (moment(address.value(name), name) for name in ("since", "until"))
    return Filter(since, until, address.value("model"), address.value("tool"), address.value("tag"))


def draw(store: Store, *, tool: bool = True) -> Filter:
    """Into the container at hand. A filter with nothing to choose is left out."""
    address.choice("since", "Time", _AGES, width=140)
    if until := address.value("until"):
        address.choice("until", "Until", {"": "Until now", until: f"Until {until}"})
    for name, values in queries.choices(store).items():
        if (values or address.value(name)) and (tool or name != "tool"):
            options = {"": f"All {name}s"} | {value: value for value in values[:_MOST_CHOICES]}
            address.choice(name, name.capitalize(), options)
    return chosen()
