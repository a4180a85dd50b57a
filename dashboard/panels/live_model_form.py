"""What a fork and an experiment share: the edits to try, and where the model is.

The environment's key goes only to the environment's address. For another address the visitor gives the key too, and it
lives in their session alone: never in the address, the store, a draft or a page.

Every field is drawn before any is checked, so that a mistake in one takes no other away.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import htpy as h
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from calltape.dashboard.panels import findings
from calltape.dashboard.panels.draft import Draft
from calltape.dashboard.ui import markup, query_params
from calltape.replay.live import settings
from calltape.replay.live.client import LONGEST_TIMEOUT, TIMEOUT, Endpoint, base_url_of
from calltape.replay.live.request_edits import Changes, system_prompt
from calltape.tracer.errors import InputError
from calltape.tracer.model import Api, Finding, Json, Round, ToolDefinition
from calltape.tracer.providers import PROVIDERS

OFF = "This shared dashboard does not run code or call a model. The terminal that started it says how to allow that."
_NUMBER_WIDTH = 130  # pixels
_TOOL_PARTS = ("description", "parameters")
_MOST_ADVICE = 2  # findings


@dataclass(frozen=True)
class Edits:
    """The fields that differ from the recording, as they were typed."""

    model: str | None
    system: str | None
    descriptions: dict[str, str]
    parameters: dict[str, str]
    unset: tuple[str, ...]

    def changes(self) -> Changes:
        """May raise InputError."""
        schemas = {name: _schema(name, text) for name, text in self.parameters.items()}
        return Changes(self.model, self.system, descriptions=self.descriptions, parameters=schemas, unset=self.unset)


@dataclass(frozen=True, repr=False)
class Address:
    api: Api
    url: str
    key: str
    timeout: int

    def endpoint(self) -> Endpoint:
        """May raise InputError."""
        if not base_url_of(self.api, self.url or None):
            raise InputError("Give the base URL first: there is no default.")
        return Endpoint.given(self.api, self.url or None, key=self.key or None, timeout=self.timeout)


def introduction(draft: Draft, conversation_id: str, words: str) -> DeltaGenerator:
    """Draws the row above the fields, to which a form adds its own choice."""
    typed = [name for name in draft.typed if name.startswith(f"edit-{conversation_id}")]
    row = st.container(horizontal=True, vertical_alignment="center", key="introduction")
    with row:
        markup.show(h.p[words])
        st.button("Undo my edits", on_click=draft.forget, args=[typed], disabled=draft.locked or not typed)
    return row


def advice(faults: Sequence[Finding]) -> None:
    """Shows the findings that the edit is meant to fix, where they can be read while typing."""
    if faults:
        markup.show(map(findings.card, faults[:_MOST_ADVICE]))


def edits(draft: Draft, conversation_id: str, step: Round, tool: str = "") -> Edits:
    """Draws fields that are filled from the round, and gives the edits made in them.

    Edits to several tools add up. They belong to the conversation, so they hold in each of its rounds, and one that
    worked in a fork is there to be tried in an experiment.
    """
    prefix = f"edit-{conversation_id}"
    tools = {each.name: each for each in step.tools if each.name and each.kind != "provider"}
    with st.container(horizontal=True, key="edits"):
        if tools:
            _tool_fields(draft, prefix, tools, tool)
        with st.container():
            with st.container(horizontal=True):
                model = draft.field(st.text_input, "Model", f"{prefix}-model", _shown(step.model)).strip()
                unset = _unset_field(draft, f"{prefix}-unset", step)
            draft.field(st.text_area, "System prompt", f"{prefix}-system", _shown(system_prompt(step)), height=130)

    def by_tool(part: str) -> dict[str, str]:
        return {name: draft.typed[field] for name in tools if (field := f"{prefix}-{part}-{name}") in draft.typed}

    other_model = model if model and model != _shown(step.model) else None
    descriptions, parameters = map(by_tool, _TOOL_PARTS)
    return Edits(other_model, draft.typed.get(f"{prefix}-system"), descriptions, parameters, unset)


def _unset_field(draft: Draft, field: str, step: Round) -> tuple[str, ...]:
    """Offers the round's settings, if it has any. One that was chosen in another round stays in the list."""
    recorded = settings.removable(step.exchange.api, step.request)
    if not (names := sorted({*recorded, *draft.typed.get(field, ())})):
        return ()
    chosen: list[str] = draft.field(
        st.multiselect, "Settings to leave out", field, [], options=names, format_func=_shown, placeholder="none"
    )
    return tuple(name for name in chosen if name in recorded)


def _tool_fields(draft: Draft, prefix: str, tools: dict[str, ToolDefinition], faulty: str) -> None:
    """Opens at the tool that the address names, or else at one that is edited, so that its edit stays in view."""
    names, linked = list(tools), query_params.value("tool")
    edited = [name for name in names if {f"{prefix}-{part}-{name}" for part in _TOOL_PARTS} & draft.typed.keys()]
    first = next((names.index(name) for name in (linked, *edited, faulty) if name in tools), 0)
    key = f"{prefix}-tool-{hash((*names, linked, faulty))}"
    with st.container():
        index = st.selectbox("Tool", range(len(names)), first, lambda n: _shown(names[n]), key, persist_state="session")
        tool = tools[names[index]]
        field = f"{prefix}-description-{tool.name}"
        draft.field(st.text_area, "Its description", field, _shown(tool.description), height=130)
    if tool.kind == "function":
        schema = _shown(markup.pretty({"type": "object"} if tool.parameters is None else tool.parameters))
        with st.container(key="schema"):
            field = f"{prefix}-parameters-{tool.name}"
            draft.field(st.text_area, "Its parameters, as JSON Schema", field, schema, height=203)


def _shown(recorded: str) -> str:
    """Gives a text as a browser's field would give it back, so that its line ends and escapes count as no edit."""
    return markup.visible(recorded).replace("\r\n", "\n").replace("\r", "\n")


def _schema(tool: str, text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The parameters of {tool} are not JSON. {error}.") from error


def address(draft: Draft, api: Api) -> Address:
    """Draws the fields for the model's address, its key and the timeout."""
    usual = _checked(api, None)
    example = str(usual) if usual else f"such as {PROVIDERS[api].VENDOR.default_url}"
    url = draft.field(st.text_input, "Base URL of the model", "base-url", "", placeholder=example).strip()
    chosen = _checked(api, url) if url else usual
    key = st.text_input(
        "Key, if it needs one",
        key="api-key",
        type="password",
        autocomplete="off",
        placeholder=f"from {chosen.key_variable}" if chosen and chosen.key_variable else "none",
        persist_state="session",
        disabled=draft.locked,
        width=240,
    )
    return Address(api, url, key, number(draft, "Timeout, seconds", "timeout", int(TIMEOUT), 1, LONGEST_TIMEOUT))


def number(draft: Draft, label: str, name: str, usual: int, least: int, most: int) -> int:
    return draft.field(st.number_input, label, name, usual, min_value=least, max_value=most, width=_NUMBER_WIDTH)


def _checked(api: Api, url: str | None) -> Endpoint | None:
    """The endpoint as it is without a typed key. None where the address is missing or wrong."""
    try:
        return Endpoint.given(api, url)
    except InputError:
        return None
