"""Tells whether a request holds something that calltape does not know, and which may stand for a call or a result.

APIs grow faster than their readers. The kinds of all the APIs are one set, because a block in another API's spelling
is a known mistake.
"""

import re
from collections.abc import Iterator

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json, Message
from calltape.tracer.providers.base import Object, Provider


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


_KINDS = frozenset(
    _folded(kind)
    for kind in """
    message text refusal input_text output_text summary_text reasoning_text json document search_result file input_file
    image image_url input_image audio audio_url input_audio output_audio video video_url input_video container_upload
    reasoning thinking redacted_thinking reasoning_content thought thought_signature fallback function tool
    tool_call function_call function_call_output function_response custom_tool_call custom_tool_call_output
    tool_use tool_result server_tool_use mcp_tool_use mcp_tool_result mcp_tool_listing advisor_tool_result
    web_search_tool_result web_fetch_tool_result tool_search_tool_result code_execution_tool_result
    bash_code_execution_tool_result text_editor_code_execution_tool_result tool_addition tool_removal additional_tools
    shell_call shell_call_output local_shell_call local_shell_call_output computer_call computer_call_output
    apply_patch_call apply_patch_call_output tool_search_call tool_search_output program program_output
    web_search_call file_search_call code_interpreter_call image_generation_call clock_call clock_call_output
    video_metadata_call video_metadata_call_output video_read_call video_read_call_output
    mcp_call mcp_list_tools mcp_approval_request mcp_approval_response
    configuration_update reasoning_deadline current_time_reminder compaction compaction_trigger item_reference
    guard_content cache_point citations_content inline_data file_data executable_code code_execution_result
    """.split()  # noqa: SIM905
)
# Servers that copy an API add settings of their own to it, so there only such a name counts.
_OF_A_HISTORY = re.compile(r"previous|parent|thread|conversation|history|resum|continu(?!e_final)|context_id", re.I)


def has_unknown_member(provider: Provider, request: Object) -> bool:
    """A flag or a number cannot stand for messages, and so never counts."""
    known = provider.MEMBERS or {*provider.HISTORY_RULES.ties}
    names = (name for name in request.keys() - known if request[name] and isinstance(request[name], str | list | dict))
    return any(provider.MEMBERS or _OF_A_HISTORY.search(name) for name in names)


def has_unknown_part(message: Message) -> bool:
    return any(_KINDS.isdisjoint(map(_folded, names)) for names in _kinds_in(message))


def _kinds_in(message: Message) -> Iterator[list[str]]:
    """Yields the type of the item and of each part. A part with no type has its kind among its members' names."""
    raw = as_dict(message.raw)
    content: Json = None if message.role in ("tool", "function") else raw.get("content") or raw.get("parts")
    if not message.role and raw.get("type"):
        yield [as_text(raw["type"])]
    for part in filter(None, as_dicts(content)):
        yield [as_text(part["type"])] if part.get("type") else list(part)
