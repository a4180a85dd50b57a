"""The data model: plain data that imports nothing of ours.

It has two layers. A `Recording` holds the facts as they were kept; the journal, the store and tapes carry it, so its
field names are a stored format: add fields with defaults, and never rename or remove one. A `Conversation` is a
recording that has been read (`reader.conversation.read`). It is derived, and the same for every API.

Times are nanoseconds since the epoch, or None where the source had none. All text is untrusted.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

Json = Any
INSTRUCTIONS = ("system", "developer")  # the roles of messages that instruct the model
Api = str  # a key of `providers.PROVIDERS`
Source = Literal["capture", "import", "otlp", "fork"]
Capture = Literal["wrapped", "discovered", "adapted", "inferred"]  # adapted: at a framework's own call point
# What a run is to the framework, where it is no ordinary one. `direct`: the program's tool, whose output is the answer.
# `pause`: it raised to wait for a person. The `OWN_ROLES` are the framework's own logic, and really run in a replay.
Role = Literal["", "direct", "pause", "handoff", "result", "agent"]
OWN_ROLES: tuple[Role, ...] = ("handoff", "result", "agent")
Confidence = Literal["certain", "suspected"]
Side = Literal["model", "host", "provider"]

# What was kept.


@dataclass(slots=True)
class Failure:
    """An exception, or an error that a provider sent."""

    type: str
    message: str = ""
    module: str = ""  # of the exception's class; empty for a provider's error
    traceback: str = ""
    state: Json = None  # tagged JSON from which a replay rebuilds the exception


@dataclass(slots=True)
class Entry:
    """How to run the recorded program again. It is only a claim until its signature has been checked."""

    cwd: str = ""
    command: list[str] = field(default_factory=list)  # the arguments after the interpreter
    function: str = ""  # module:qualified.name
    file: str = ""
    arguments: Json = None  # tagged JSON
    signature: str = ""
    app: str = ""  # module:name of the web app that took the request, or of its factory
    app_file: str = ""
    python: str = ""  # the interpreter's path, with its links unresolved, as they tell its environment
    python_path: list[str] = field(default_factory=list)  # the folders that PYTHONPATH gave it
    test: str = ""  # path::name of the test that pytest was running


@dataclass(slots=True)
class HttpCall:
    """A call that is no model request, such as one for embeddings. It has no headers, and counts as no round."""

    method: str
    url: str
    body: str = ""
    body_type: str = ""
    status: int | None = None
    response: str = ""
    response_type: str = ""
    location: str = ""  # of a redirect
    error: Failure | None = None  # a timeout or a broken connection
    lost: str = ""  # why it cannot be served


@dataclass(slots=True)
class WebRequest:
    """A request that the program's own web app took."""

    id: str
    method: str
    url: str  # the path and the query
    root: str = ""  # the start of the path, at which the app is mounted
    scheme: str = "http"
    headers: dict[str, str] = field(default_factory=dict)  # only a few that say nothing of who sent it
    body: str = ""
    lost: str = ""  # why it cannot be sent again
    # For headers and cookies ("cookie:NAME") that say who sent it, the keyed tag that a mask of the value would have.
    withheld: dict[str, str] = field(default_factory=dict)
    issued: dict[str, str] = field(default_factory=dict)  # the ids in its response, and the tags of its new cookies
    status: int | None = None
    started_at: int | None = None


@dataclass(slots=True)
class Scope:
    """What is known of a conversation as a whole."""

    name: str = ""
    source: Source = "capture"
    explicit: bool = False  # the program marked its start and end; otherwise it was stitched or imported
    started_at: int | None = None
    ended_at: int | None = None
    user: str = ""
    session: str = ""
    tags: list[str] = field(default_factory=list)
    parent_id: str = ""  # the conversation whose tool ran this one, or of which this is a fork
    fork_round: int | None = None  # in a fork, the first round that was asked live
    error: Failure | None = None  # the exception that left the loop
    entry: Entry | None = None
    incomplete: str = ""  # why histories may lack messages; no pairing fault is then reported
    functions: dict[str, Json] = field(default_factory=dict)  # by tool name, the signature of the tool's function
    returned: bool = False  # a `@tracer.loop` function returned, with no exception of any kind
    user_fingerprint: str = ""  # of the user's name, only where masking has changed it
    rule_fingerprints: list[str] = field(default_factory=list)  # of the user's redaction rules that have masked it
    answered: bool = False  # what a `@tracer.loop` function returned or yielded held the model's final text
    left: bool = False  # with calls open, its block or its unmarked program came to an orderly end
    # By a round's id, an exception in the loop after a tool had run: its type, message, module and one-line traceback.
    caught: dict[str, dict[str, str]] = field(default_factory=dict)
    # What MCP servers answered, but for runs of tools: each has `server`, `method`, `params`, and `result` or `error`.
    mcp: list[dict[str, Json]] = field(default_factory=list, kw_only=True)
    # Hashes of the user's code, by `sources.hashes`. Paths start at the working folder. An empty hash is not known.
    source_hashes: dict[str, str] = field(default_factory=dict)  # by path, of each source file that was loaded
    tool_hashes: dict[str, dict[str, str]] = field(
        default_factory=dict
    )  # by each tool that ran, and by "path:function"
    http: list[HttpCall] = field(default_factory=list)
    startup_http: list[HttpCall] = field(default_factory=list)  # the program's, which its conversations share
    web_requests: list[WebRequest] = field(default_factory=list)  # those that led to it, or opened its session
    # How a fork ended: its `stop`, its `message`, and the tools that were left `unanswered`.
    fork_ending: dict[str, Json] = field(default_factory=dict)


@dataclass(slots=True)
class Exchange:
    """One model request and what came back. The SDK's retries fold into it."""

    id: str  # the span's id
    api: Api = "chat"
    request: dict[str, Json] = field(default_factory=dict)  # rounds share message objects: never change one
    url: str = ""  # without credentials
    status: int | None = None
    body: str = ""  # as received, decompressed: JSON, or server-sent events
    streamed: bool = False  # the body is server-sent events
    finished: bool = True  # False while in flight, and for a stream that the program abandoned
    error: Failure | None = None  # a timeout or a broken connection; a refusal is in `status` and `body`
    attempts: int = 1
    cut: bool = False  # the request or the body passed the size limit, and is not whole
    started_at: int | None = None
    first_chunk_at: int | None = None
    ended_at: int | None = None
    polled: bool = False  # the reply was made in the background, and a later request fetched it
    betas: list[str] = field(default_factory=list)  # the flags of `anthropic-beta`; no other header is kept


@dataclass(slots=True)
class ToolRun:
    """What the program did about a tool call."""

    id: str  # the span's id; empty when inferred
    name: str
    capture: Capture = "wrapped"
    call_id: str | None = None
    round_id: str = ""  # the id of the exchange whose reply asked for it
    call_index: int | None = None  # the place of the call in that reply; None for a run that no call asked for
    input: Json = None  # tagged JSON, by parameter name, without Python's defaults
    output: Json = None  # tagged JSON; when inferred, the result message's text
    error: Failure | None = None
    kind: Literal["function", "coroutine", "generator", "async_generator"] = "function"
    lossy: bool = False  # the output cannot be rebuilt as it was
    finished: bool = True
    started_at: int | None = None
    ended_at: int | None = None
    via: str = ""  # where it was seen, if not at a function that was at hand: "mcp", or see `capture.tools.indirect`
    envelope: Json = None  # of an MCP tool, the rest of its result
    role: Role = ""


@dataclass(slots=True)
class Action:
    """Something that a guard did."""

    id: str  # the span's id
    kind: str  # such as "max_rounds" or "dropped_arguments"
    message: str = ""
    round_id: str = ""
    call_id: str | None = None
    tool: str = ""
    started_at: int | None = None


@dataclass(slots=True)
class Recording:
    """Everything that was kept of one conversation."""

    id: str  # the trace's id: 32 hex digits
    scope: Scope = field(default_factory=Scope)
    exchanges: list[Exchange] = field(default_factory=list)
    runs: list[ToolRun] = field(default_factory=list)  # those that were seen; reading adds the inferred ones
    actions: list[Action] = field(default_factory=list)
    tail: Exchange | None = None  # of a chat log that goes on past its last reply: the whole log, as a request


def requests_of(recording: Recording) -> list[Exchange]:
    """Lists the exchanges, and then the tail if there is one."""
    return [*recording.exchanges, recording.tail] if recording.tail else recording.exchanges


# What reading makes of it.


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    name: str
    description: str = ""
    parameters: Json = None  # the JSON Schema as given, valid or not
    strict: bool = False
    kind: Literal["function", "custom", "provider"] = "function"  # custom: free text in; provider: it defines the tool
    namespace: str = ""
    raw: Json = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """What the model asked for."""

    id: str | None  # None where there was none, as with legacy `functions`
    name: str
    arguments: str  # the raw string; arguments that came as an object are serialised
    # builtin: the provider defines the tool, and the program runs it. provider: it needs no answer from the program.
    kind: Literal["function", "custom", "builtin", "provider"] = "function"
    namespace: str = ""
    is_async: bool = field(default=False, compare=False)  # the model may go on before it has the result


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the program sent back."""

    call_id: str | None
    text: str
    name: str = ""
    is_error: bool = False  # flagged by the program, where the API has such a flag
    is_running: bool = False  # it keeps the call open for later results


@dataclass(frozen=True, slots=True)
class Message:
    """One item of a request's history, or a whole reply. Equal messages say the same, however they were spelled."""

    role: str  # system, developer, user, assistant, tool, or whatever else was sent; empty for other items
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    reasoning: str = field(default="", compare=False)
    raw: Json = field(default=None, compare=False, repr=False)  # for a Responses reply, the list of output items
    summary: str = ""  # of a compaction, which stands for earlier messages; it may be encrypted


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A response, read."""

    message: Message | None = None
    id: str = ""
    model: str = ""
    finish_reason: str = ""  # in the provider's words
    truncated: bool = False  # by a token limit
    usage: Usage | None = None
    error: Failure | None = None  # a refusal, an error inside a stream, or a broken connection
    body: Json = field(default=None, repr=False)  # a stream is put together into the API's plain form


@dataclass(slots=True)
class Round:
    """One model request and its reply."""

    number: int  # counted from 1
    exchange: Exchange
    messages: tuple[Message, ...]  # one for each item of the request's history, in order
    tools: tuple[ToolDefinition, ...]  # rounds that offer the same tools share this tuple
    system: str  # a system prompt that was sent outside the history
    reply: Reply
    follows: int | None = None  # the round that this one continues; one conversation may hold several histories
    resends: int | None = None  # an earlier round that sent the same history
    first_new: int = 0  # where in `messages` the part starts that the followed round had not sent
    results: list[ToolResult | None] = field(default_factory=list)  # for each call, its result, even if mis-addressed
    tool_runs: list[ToolRun] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    compacted: bool = False  # a summary stands for some of its history
    unseen: bool = False  # its history starts with something that the recording lacks

    @property
    def request(self) -> dict[str, Json]:
        return self.exchange.request

    @property
    def model(self) -> str:
        asked = self.request.get("model")
        return asked if isinstance(asked, str) and asked else self.reply.model

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return self.reply.message.calls if self.reply.message else ()

    @property
    def new_messages(self) -> tuple[Message, ...]:
        return self.messages[self.first_new :]

    def run_of(self, call_index: int) -> ToolRun | None:
        """The last run that answered a call of this round."""
        return next((run for run in reversed(self.tool_runs) if run.call_index == call_index), None)


@dataclass(slots=True)
class Finding:
    """One occurrence of a symptom, with its evidence."""

    symptom: str  # one of `catalogue.SYMPTOMS`, or the name that a user's rule gives
    confidence: Confidence
    side: Side
    round: int
    message: str  # the place, what was there and what should have been
    cause: str = ""  # a short, stable name such as "wrong_id"; findings group into problems by symptom, tool and cause
    likely_cause: str = ""
    remedy: str = ""  # for this case
    tool: str = ""
    call_id: str | None = None
    call_index: int | None = None  # into the round's calls, when the fault is in the reply or its run
    message_index: int | None = None  # into the round's messages, from 0, when the fault is in the request
    path: str = ""  # of the argument, such as "items[0].sku"
    evidence: str = ""  # the bad value or phrase, exactly as it stands in the recording
    expected: str = ""
    caused_by: str | None = None  # the key of the finding that led to this one
    muted: bool = False
    # Where a finding narrows down a more general one, that one's names. Its key and its mutes go by them, and so last.
    general_symptom: str = ""
    general_cause: str = ""

    @property
    def key(self) -> str:
        """Names the finding within its conversation, the same in every diagnosis."""
        general = (self.general_symptom or self.symptom, self.general_cause or self.cause)
        place = (*general, self.tool, self.round, self.call_index, self.message_index, self.path)
        return hashlib.sha256(ascii(place).encode()).hexdigest()[:12]


@dataclass(slots=True)
class Conversation:
    """One run of a loop."""

    recording: Recording
    rounds: list[Round]
    tail: Round | None = None  # the recording's tail, numbered after the last round; it has no reply
    findings: list[Finding] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.recording.id

    @property
    def scope(self) -> Scope:
        return self.recording.scope

    @property
    def steps(self) -> list[Round]:
        """The rounds and the tail: every history there is."""
        return [*self.rounds, self.tail] if self.tail else self.rounds

    @property
    def question(self) -> str:
        """What the user asked in the first turn that was recorded. Its history may hold older questions."""
        first = self.steps[0].messages if self.steps else ()
        asked = (m.text for m in reversed(first) if m.role == "user" and m.text and not m.results)
        return next(asked, "") or self.opening

    @property
    def opening(self) -> str:
        """The text of the oldest user message."""
        asked = (m.text for step in self.steps for m in step.new_messages if m.role == "user" and m.text)
        return next(asked, "")

    @property
    def model(self) -> str:
        return next((step.model for step in self.steps if step.model), "")

    @property
    def finished(self) -> bool:
        """False for a loop that is running, hung or was killed, and where a stream was abandoned."""
        if self.scope.explicit and self.scope.ended_at is None:
            return False
        return all(e.finished for e in self.recording.exchanges) and all(r.finished for r in self.recording.runs)
