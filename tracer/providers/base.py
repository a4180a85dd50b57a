"""The `Provider` protocol: all that calltape knows about one model API.

A provider subclasses it, and overrides a default only where its API differs. A provider holds no state, changes none
of its arguments, and reads any JSON without raising.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol
from urllib.parse import quote, urlsplit

from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Api, Json, Message, Reply, ToolCall, ToolDefinition
from calltape.tracer.providers import sse
from calltape.tracer.providers.content import text_of
from calltape.tracer.providers.framing import Framing, ServerSentEvents
from calltape.tracer.providers.problems import Item, RequestProblem

Object = dict[str, Json]
# The errors after which an SDK sends the whole history in place of the thread that it had named.
THREAD_REFUSALS = (
    "thread_not_found",
    "thread_already_continued",
    "thread_continue_in_flight",
    "thread_unsupported_request",
)


@dataclass(frozen=True, slots=True)
class Vendor:
    """Who serves an API, and where its own SDK looks for the address and the key."""

    name: str  # as OpenTelemetry's `gen_ai.provider.name` spells it
    url_variable: str
    default_url: str
    key_variables: tuple[str, ...]  # in the order in which the SDK tries them
    packages: tuple[str, ...]  # whose exceptions tell of this vendor's errors
    signing_variables: tuple[str, ...] = ()  # what the SDK signs a request with, where it usually takes no key
    header_variables: tuple[tuple[str, str], ...] = ()  # each with the header whose value it holds
    custom_headers_variable: str = ""  # holds any headers, as lines of `Name: value`


@dataclass(frozen=True, slots=True)
class HistoryRules:
    """How an API wants calls and their results laid out in a history."""

    id_field: str  # the member of a result that names its call
    result_role: str = "tool"  # "user" where results are blocks at the start of a user message
    results_follow_calls: bool = True  # nothing may stand between a call and its result
    merges_replies: bool = True  # assistant messages in a row count as one
    splits_replies: bool = False  # one reply is several items, and not every item has a role
    needs_ids: bool = True  # otherwise a result that has no id belongs to the next call of its name
    # Where a request names a history that the server holds. A dot leads into a member.
    previous_reply: str = ""  # by the reply that ends it
    thread: str = ""  # as a conversation
    inherited: tuple[str, ...] = ()  # the members that such a request leaves out, since the server holds them too
    stored: tuple[str, ...] = ()  # the members that name a stored prompt or a cache, which may hold messages and tools

    @property
    def ties(self) -> tuple[str, ...]:
        """The top-level members that tie a request to the server's history. Without them it stands alone."""
        return tuple(path.partition(".")[0] for path in (self.previous_reply, self.thread) if path)

    def server_ids(self, member: Callable[[str], Json]) -> tuple[str, str]:
        """Reads the earlier reply and the thread that a request names, given a way to get its members."""
        previous, thread = (_at(path, member) for path in (self.previous_reply, self.thread))
        return as_text(previous), as_text(as_dict(thread).get("id") or thread)


def _at(path: str, member: Callable[[str], Json]) -> Json:
    name, _, inner = path.partition(".")
    value = member(name) if name else None
    return as_dict(value).get(inner) if inner else value


@dataclass(frozen=True, slots=True)
class StrictLimits:
    """The most that strict mode takes. The first five are for each schema, and the rest for a whole request."""

    properties: float = inf
    levels: float = inf  # of objects within objects
    characters: float = inf  # of the names of properties and definitions, and of the values of `enum` and `const`
    enum_values: float = inf
    long_enum: tuple[float, float] = (inf, inf)  # an enum with more than so many values may have so many characters
    tools: float = inf
    optional_parameters: float = inf
    union_parameters: float = inf


@dataclass(frozen=True, slots=True)
class ToolRules:
    """What an API demands of a tool's definition."""

    longest_name: int
    name_punctuation: str = "_-"  # what a name may hold beside ASCII letters and digits
    name_starts_with_letter: bool = False  # or with an underscore
    parameter_name: str = ""  # the pattern for the names of a schema's own properties
    top_level_refuses: tuple[str, ...] = ()  # JSON Schema keywords
    arrays_need_items: bool = False
    joins_types: bool = False  # its SDK writes a union as "string, integer"
    has_strict_mode: bool = True
    strict_by_default: bool = False
    strict_allows_optional: bool = False  # in strict mode, a property may be left out of `required`
    strict_refuses: frozenset[str] = frozenset()  # JSON Schema keywords, beside those that no strict mode takes
    strict_formats: tuple[str, ...] = ()  # values of `format`, beside those that every strict mode takes
    strict_needs_simple: bool = False  # no recursion, no lookaround in a pattern, no object in an enum, and the like
    strict_limits: StrictLimits = StrictLimits()


@dataclass(frozen=True, slots=True)
class Answer:
    """What goes back to the model for one call."""

    content: Json  # text, or the API's own parts
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class CallPiece:
    """What one chunk of a stream says about the call that it belongs to. None stands for a member that it lacks."""

    index: Json
    id: Json
    name: Json


@dataclass(frozen=True, slots=True)
class Post:
    """A request as it goes out."""

    url: str
    body: Object
    headers: dict[str, str] = field(default_factory=dict)


class Provider(Protocol):
    """Recognises, reads and writes the requests and replies of one API."""

    NAME: Api
    """The API's name in stores and tapes. It can never change."""
    VENDOR: Vendor
    """Who serves the API."""
    PATHS: tuple[str, ...]
    """How the path of a request ends: first at the vendor itself, then at clouds that resell it."""
    SHARES_PATH: bool = False
    """Whether an SDK also posts other things to that path, so that only the body tells a model request."""
    NESTED: tuple[str, ...] = ()
    """The members of a body that only group others. A request is kept with what they hold at its top level."""
    HISTORY: str = "messages"
    """The request's member that holds the messages."""
    MEMBERS: frozenset[str] = frozenset()
    """All the members that a request is known to have. It is empty where servers add their own."""
    SYSTEM: str = ""
    """The request's member that holds the system prompt. It is empty where the prompt is a message."""
    TOOL_MEMBERS: tuple[str, ...] = ("tools",)
    """The request's members that declare tools."""
    CHOICE_MEMBERS: tuple[str, ...] = ("tool_choice",)
    """The request's other members that say whether, and which, tools are to be called."""
    SETTINGS: str = ""
    """The request's member that holds the temperature and the token limit. It is empty where they stand alone."""
    LIMITS: tuple[str, ...] = ("max_completion_tokens", "max_output_tokens", "max_tokens")
    """The names of the setting that limits a reply's tokens."""
    NOT_RESENT: tuple[str, ...] = ("n",)
    """The settings that ask for several replies or for a later one, or that held only where and when they were sent."""
    REPLIES_BRANCH: bool = False
    """Whether going on from a reply that the server holds starts a branch, and so leaves the user's history alone."""
    REPLY_ROLE: str = "assistant"
    """The role under which a history repeats a reply."""
    FILTERED: tuple[str, ...] = ("content_filter", "content_policy_violation", "image_content_policy_violation")
    """The finish reasons and types of error by which a content filter blocks a call."""
    FRAMING: Framing = ServerSentEvents()
    """How a stream's events are delimited on the wire."""
    PIECES: tuple[str, ...] = ("delta",)
    """The members of an event in or under which a text comes in pieces. A secret is looked for in the whole text."""
    LAST_EVENT: re.Pattern[bytes]
    """Matches the event of a stream that says why the model stopped."""
    CUT_ARGUMENTS: str = ""
    """What the API gives in place of a call's arguments when the token limit cuts them off."""
    STOP: str = ""
    """The finish reason of a final answer. It is empty where a reply with calls has the same one."""
    HISTORY_RULES: HistoryRules
    """The rules by which diagnosis checks a history."""
    TOOL_RULES: ToolRules
    """The rules by which lint checks a tool."""

    # Recognising the API.

    def accepts(self, members: Container[str]) -> bool:
        """Whether a body with these members, posted to one of `PATHS`, is a model request."""

    def owns_response(self, body: Object) -> bool:
        """Whether a response, or the first event of a stream, is spelled as only this API spells it."""

    def owns_message(self, raw: Object) -> bool:
        """Whether an item of a history is spelled as only this API spells it."""

    def owns_request(self, request: Object) -> bool:
        """Whether a request looks like this API's. It is asked only if no provider owns any of its messages."""

    def owns_tool(self, raw: Object) -> bool:
        """Whether the declaration of one of the user's tools is spelled as only this API spells it."""

    # Reading.

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        """Gives the `model` and `stream` of a request whose body does not say them. They are kept as its members."""
        return {}

    def settings(self, request: Object) -> Object:
        return as_dict(request.get(self.SETTINGS)) if self.SETTINGS else request

    def tool_choice(self, request: Object) -> tuple[str, str]:
        """Reads the mode (auto, none or required), and the tool's name if one is forced."""
        choice = next(filter(None, map(request.get, self.CHOICE_MEMBERS)), None)
        fields = as_dict(choice)
        kind = as_text(fields.get("type") if fields else choice)
        if kind == "allowed_tools":
            kind = as_text(as_dict(fields.get(kind)).get("mode") or fields.get("mode"))
        name = as_text(fields.get("name") or as_dict(fields.get(kind)).get("name"))
        if name or kind in ("required", "any"):
            return "required", name
        return "none" if kind == "none" else "auto", ""

    def system(self, request: Object) -> str:
        """Reads the system prompt that stands outside the history."""
        return text_of(request.get(self.SYSTEM)) if self.SYSTEM else ""

    def declarations(self, request: Object) -> list[Json]:
        """Lists the tools that a request declares, as they were sent."""
        return as_dicts(request.get("tools"))

    def declared_by(self, item: Json) -> list[Json]:
        """Lists the tools that an item of a history or of a reply brings in."""
        return []

    def switched_by(self, item: Json) -> list[tuple[str, bool]]:
        """Names the tools that such an item offers (True) or withdraws (False), in order."""
        return []

    def hides_tools(self, request: Object) -> bool:
        """Whether the model may rightly call a tool that no declaration names."""
        return any(map(request.get, self.HISTORY_RULES.stored))

    def definitions(self, raw: Object) -> list[ToolDefinition]:
        """Reads one declaration, which may be a group of tools."""

    def message(self, raw: Json) -> Message:
        """Reads one item of a history."""

    def result_contents(self, raw: Object) -> list[Json]:
        """Lists the content of each result in an item as it was sent, since its text alone would lose a picture."""

    def beside_results(self, raw: Object) -> list[Object]:
        """Lists the parts of an item that are no results. A part of text has the member `text`."""
        return [part for part in as_dicts(raw.get("content")) if part.get("type") != "tool_result"]

    def reply(self, body: Object) -> Reply:
        """Reads a plain response."""

    def events(self, body: str) -> Iterable[Object]:
        """Splits a stream into its events."""
        return sse.events(body)

    def assemble(self, events: Iterable[Object]) -> Object:
        """Puts a stream's events together into the plain response, as far as they go."""

    def call_pieces(self, events: Iterable[Object]) -> list[CallPiece]:
        """Lists the chunks of a stream's calls, where servers differ in how they label them."""
        return []

    # Checking.

    def check(self, request: Object, items: Sequence[Item], replies: Sequence[Message]) -> Iterable[RequestProblem]:
        """Finds what only this API's rules forbid in a request. `request_check` adds the rules that all share.

        `items` are the objects in the request's history, and `replies` those that the conversation got before it.
        """
        return ()

    # Writing: for imported logs, forks, experiments and stress tests.

    def body_of(self, items: list[Json]) -> Object:
        """Makes the response that would have brought these history items."""

    def rewritten(self, body: Object, text: str, calls: Sequence[ToolCall], *, says_stop: bool) -> Object:
        """Gives a plain response another text and other calls. With `says_stop` it ends as a final answer does."""

    def stream_of(self, body: Object, size: int) -> str:
        """Writes a plain response as a stream, whose chunks hold at most `size` characters of text or arguments."""

    def echo(self, reply: Message) -> list[Json]:
        """Makes the items in which the next request repeats a reply."""
        return [reply.raw]

    def user_item(self, parts: list[Json]) -> Object:
        """Makes an item in which the user sends these parts."""
        return {"role": "user", "content": parts}

    def result_items(self, reply: Message, answers: Sequence[tuple[ToolCall, Answer]]) -> list[Json]:
        """Makes the items that carry the results of a reply's calls."""

    def declaration(self, tool: ToolDefinition, base: Object) -> Object:
        """Declares a function. It keeps the other members of `base`, an earlier declaration that may be empty."""

    def tool_members(self, request: Object, declared: Sequence[tuple[str, Json]]) -> Object:
        """Makes the request's members that offer these declarations, each of which comes with its namespace."""
        return {"tools": [raw for _, raw in declared]}

    def choice_members(self, request: Object, choice: str) -> Object:
        """Makes the members that set the tool choice to auto, none, required or a tool's name. May raise InputError."""

    def limit_members(self, request: Object, max_tokens: int | None) -> Object:
        """Makes the members that set the token limit. None keeps the request's own."""
        return self.setting_members(request, {self.LIMITS[0]: max_tokens}) if max_tokens else {}

    def setting_members(self, request: Object, settings: Object) -> Object:
        """Makes the members that give these settings, such as the temperature, and keep the others."""
        return {self.SETTINGS: self.settings(request) | settings} if self.SETTINGS else settings

    def system_value(self, text: str) -> Json:
        """Writes a system prompt as the value of `SYSTEM`."""
        return text

    def canonical(self, request: Object) -> Object:
        """Gives a request's members the names that this class knows, where the API takes several spellings."""
        return request

    def with_new_containers(self, request: Object) -> Object:
        """Copies a request so that the model's code runs in a new container, and not among the user's real files."""
        return request

    def written_out(self, item: Json, replied: Mapping[str, Json]) -> Json:
        """Gives an item of a history in full. `replied` holds the items of earlier replies by their ids."""
        return item

    def only_adds_tools(self, item: Json) -> bool:
        """Whether an item that is no message is the program's way to offer more tools."""
        return False

    def local_part(self, raw: Object) -> Object | None:
        """Gives a declaration without its MCP servers, whose tools the provider would run. None if that is all."""
        return None if raw.get("type") in ("mcp", "mcp_toolset") else raw

    def without_servers(self, request: Object) -> Object:
        """Copies a request without the MCP servers that it lists beside its tools."""
        return without(request, "mcp_servers")

    def without_tools(self, request: Object) -> Object:
        """Copies a request without the members that servers refuse where no tool is declared."""
        return without(request, *self.TOOL_MEMBERS, *self.CHOICE_MEMBERS, "parallel_tool_calls")

    def without_bound_thinking(self, request: Object) -> Object:
        """Gives a request without the thinking that the server takes back only after the same prompt and tools."""
        return request

    def fit_thinking(self, request: Object) -> Object:
        """Turns thinking off where the API refuses it because the turn under way has lost its thinking."""
        return request

    def base_url(self, given: str) -> str:
        """Completes an address as the vendor's SDK does."""
        return given

    def path_under(self, root: str) -> str:
        """Gives the path to post to, from the path of a base URL, which may already end with it."""
        return root.removesuffix(self.PATHS[0]) + self.PATHS[0]

    def post(self, url: str, request: Object) -> Post:
        """Undoes `NESTED` and `implied`. The URL has the path that `path_under` gave."""
        return Post(url, request)

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        """Makes the headers that the API needs. The key may be empty; `query` is that of the URL."""


class Unclaimed:
    """Mixed into a provider that is known by its URL alone. Logs of its API are read by `files.forms`, as chat."""

    def owns_response(self, body: Object) -> bool:
        return False

    def owns_message(self, raw: Object) -> bool:
        return False

    def owns_request(self, request: Object) -> bool:
        return False


def without(members: Object, *names: str) -> Object:
    return {name: value for name, value in members.items() if name not in names}


def under_model(url: str, request: Object, action: str) -> Post:
    """Makes the post of an API whose path ends with the model and then an action."""
    parts = urlsplit(url)
    path = f"{parts.path}/{quote(as_text(request.get('model')), safe=':')}{action}"
    body = {key: value for key, value in request.items() if key not in ("model", "stream")}
    return Post(parts._replace(path=path).geturl(), body)


def google_token(key: str) -> dict[str, str]:
    """Makes the header for an access token of Google Cloud, which Vertex AI takes. Any other key gives none."""
    return bearer(key) if key.startswith("ya29.") else {}


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}
