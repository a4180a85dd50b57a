"""The requests, other than for a reply, that make, read or change what a server holds for a conversation."""

import re

from calltape.tracer.jsontext import as_dict, as_dicts, loads_or
from calltape.tracer.model import HttpCall, Json, Message, ToolResult
from calltape.tracer.providers.openai_responses import OpenAIResponses

RESPONSES = OpenAIResponses()
_PATHS = re.compile(
    r"/(?:conversations(?:/[^/]+(?:/items(?:/[^/]+)?)?)?|responses/[^/]+(?:/cancel|/input_items)?"
    r"|messages/count_tokens|cachedContents(?:/[^/]+)?)\Z"
)
_WITH_ITEMS = re.compile(r"/(?:conversations/[^/]+/items|responses/compact)\Z")


def path_of(url: str) -> str:
    """Gives the end of the path of such a request, which is the same at any server. Otherwise it is empty."""
    found = _PATHS.search(url.partition("?")[0])
    return found[0] if found else ""


def is_compaction(url: str) -> bool:
    return path_of(url) == "/responses/compact"


def results_in(call: HttpCall) -> list[ToolResult]:
    """Lists the results that a call has added to a conversation, or has had summed up."""
    if call.status != 200 or not _WITH_ITEMS.search(call.url.partition("?")[0]):
        return []
    body = as_dict(loads_or(call.body, None))
    items = as_dicts(body.get("items") or body.get(RESPONSES.HISTORY))
    return [result for item in items for result in RESPONSES.message(item).results if result.call_id]


def summary_in(response: Json) -> Message:
    """Reads the answer to a request for compaction as a reply that holds only the summary."""
    said = RESPONSES.reply(as_dict(response)).message
    return Message("assistant", summary=said.summary if said else "")
