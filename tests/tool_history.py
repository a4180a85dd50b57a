"""Versions of one tool's definition, and conversations that offer them."""

from tests.samples import SECOND, weather
from tests.support import WEATHER, chat_log, says, tool, user


def described(description):
    return tool("get_weather", description, required=["city"], **WEATHER["function"]["parameters"]["properties"])


VAGUE = described("Weather.")


def stretch(definition, start, *, sound=0, faulty=0, idle=0, step=SECOND, **options):
    """Conversations one after another: with a sound call, with bad_args, and with no call."""
    recordings = []
    for n, kind in enumerate([None] * sound + ["bad_args"] * faulty + ["idle"] * idle):
        name, at = f"at {start} {n}", start + n * step
        if kind == "idle":
            recording = chat_log(user("Hello."), says("Hello."), name=name, tools=[definition], **options)
            recording.exchanges[0].started_at = recording.exchanges[0].ended_at = at
        else:
            recording = weather(name, kind, at=at, tools=[definition], **options)
        recordings.append(recording)
    return recordings
