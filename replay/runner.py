"""Replays one conversation: from what the user asks for, through the child process, to a verdict."""

import os
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from calltape.replay.json_diff import Ignore
from calltape.replay.plan import inputs
from calltape.replay.plan.headers import Headers, checked, secrets_in
from calltape.replay.plan.inputs import Loaded, Source
from calltape.replay.plan.preconditions import preconditions_of
from calltape.replay.plan.served_masks import served_tags
from calltape.replay.plan.tape_matcher import earlier_turns, issued_ids, user_texts
from calltape.replay.plan.target import Folder, Function, target_of
from calltape.replay.process import supervisor
from calltape.replay.process.forkserver import ForkServer
from calltape.replay.process.job import Job, TapeInput, Target
from calltape.replay.sandbox import refusals
from calltape.replay.verdict.decide import judge
from calltape.replay.verdict.evidence import Evidence
from calltape.replay.verdict.result import Result, in_words
from calltape.replay.verdict.result_masking import masked_result
from calltape.tracer import config
from calltape.tracer.errors import InputError
from calltape.tracer.hints import PYTHON
from calltape.tracer.model import Json
from calltape.tracer.redaction import masking
from calltape.tracer.sources.changes import changes_since
from calltape.tracer.symptoms.engine import Rules

Names = str | Iterable[str]
_LONGEST_TIMEOUT = 86_400
_MOVED_ON = " Your app has stored more turns of this session since. Replay with an empty store of sessions."
_TURNS_MISSING = " Earlier turns of this session are missing. Replay by its id, from a store that has them."


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """`[tool.calltape.replay]`. Real tools are allowed only where a replay is asked for."""

    ignore: list[str] = []
    ignore_text: list[str] = []
    allow_io: list[str] = []
    timeout: float = 60.0
    sandbox: bool = True


@dataclass(frozen=True)
class Options:
    allow: list[str]
    allow_io: list[str]
    ignore: list[str]
    ignore_text: list[str]
    timeout: float
    strict: bool
    ignore_prompt: bool = False
    sandbox: bool = True
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        allow: Names = (),
        allow_io: Names = (),
        ignore: Names = (),
        ignore_text: Names = (),
        timeout: float | None = None,
        strict: bool = False,
        *,
        ignore_prompt: bool = False,
        sandbox: bool | None = None,
        headers: Headers = (),
    ) -> "Options":
        """Adds the given options to the project's settings. Raises InputError for a wrong value."""
        project = config.table("replay", Settings)
        seconds = project.timeout if timeout is None else timeout
        if not 0 < seconds <= _LONGEST_TIMEOUT:
            raise InputError(f"The timeout is {seconds:g}. Give seconds, above 0 and at most {_LONGEST_TIMEOUT:,}.")
        paths, patterns = [*project.ignore, *listed(ignore)], [*project.ignore_text, *listed(ignore_text)]
        Ignore(paths, patterns)
        reachable = [*project.allow_io, *listed(allow_io)]
        confined = project.sandbox if sandbox is None else sandbox
        return cls(
            listed(allow), reachable, paths, patterns, seconds, strict, ignore_prompt, confined, checked(headers)
        )


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def run(
    tape: Source,
    entry: Function = "",
    *,
    command: Sequence[str] = (),
    cwd: str | os.PathLike[str] | None = None,
    python_path: Sequence[Folder] = (),
    confirmed: bool = False,
    allow: Names = (),
    allow_io: Names = (),
    ignore: Names = (),
    ignore_text: Names = (),
    ignore_prompt: bool = False,
    strict: bool = False,
    timeout: float | None = None,
    sandbox: bool | None = None,
    headers: Headers = (),
    muted: Names = (),
    companions: Iterable[Source] = (),
    examples: Mapping[str, Json] | None = None,
) -> Result:
    """Runs your current code against a tape's file or a conversation, in a process of its own.

    It runs `entry` (a function, or `module:function`) or `command` (what follows `python`) in `cwd`, under this Python,
    with the folders of `python_path` first on its path. With neither it runs what was recorded, under the Python that
    was recorded, and a whole recorded command only if `confirmed`.

    `allow` names the tools that really run, and `allow_io` the addresses, programs and files that it may use. With
    `sandbox=False` all its writes are real. `ignore` takes paths in a request, and `ignore_text` regular expressions.
    `muted` takes the keys of findings that are no faults. `companions` are other conversations that your code has
    during the same run. `examples` gives a result for each tool that has none on the tape, on which its placeholders
    are modelled. `headers` go with each request to a web back end, for its credentials.
    Raises `CalltapeError` where nothing can be run.
    """
    rules = Rules.load()
    options = Options.of(
        allow,
        allow_io,
        ignore,
        ignore_text,
        timeout,
        strict,
        ignore_prompt=ignore_prompt,
        sandbox=sandbox,
        headers=headers,
    )
    recorded = inputs.diagnosed(tape, rules, listed(muted))
    recorded.examples |= examples or {}
    target = target_of(recorded.recording, entry, listed(command), cwd, python_path)
    if target.needs_confirming and not confirmed:
        raise InputError(f"This would run the whole command {target}. Pass confirmed=True, or give an entry.")
    result = replay(recorded, target, options, rules, companions, path=[folder for folder in sys.path if folder])
    return in_words(result, PYTHON)


def replay(
    recorded: Loaded,
    target: Target,
    options: Options,
    rules: Rules,
    companions: Iterable[Source] = (),
    *,
    path: Sequence[str] = (),
    debug_round: int | None = None,
    cancel: threading.Event | None = None,
    warm: ForkServer | None = None,
) -> Result:
    """Runs a confirmed target against a conversation that `rules` have diagnosed. It is safe in any thread."""
    redactor = masking.project_redactor()
    for secret in secrets_in(options.headers):
        redactor.learn(secret)
    conversations = [recorded, *(inputs.diagnosed(other, rules) for other in companions)]
    tapes = [TapeInput(each.recording, preconditions_of(each)) for each in conversations]
    job = Job(
        target,
        tapes,
        inputs.turns_of(recorded, with_earlier=bool(earlier_turns(recorded, conversations[1:]))),
        [] if target.python else list(path),  # they are this Python's
        options.allow,
        options.allow_io,
        options.ignore,
        options.ignore_text,
        debug_round,
        recorded.examples,
        options.sandbox,
        options.headers,
    )
    played = supervisor.play(job, recorded.scope, options.timeout, cancel, warm)
    if _extra_turns(recorded, played) > 0 and not debug_round and not (options.allow or options.allow_io):
        anew = supervisor.play(replace(job, new_session=True), recorded.scope, options.timeout, cancel, warm)
        played = anew if anew.replayed.rounds and not _extra_turns(recorded, anew) else played
    played = refusals.explained(played, recorded)
    played.replayed.findings = rules.diagnose(played.replayed)
    ignore = Ignore(options.ignore, options.ignore_text).sparing(issued_ids(recorded))
    ignore = ignore.expecting(served_tags(recorded, options.allow))
    changes = changes_since(recorded.scope, Path(target.cwd), played.replayed.scope)
    evidence = Evidence(recorded, played, ignore, options.allow, changes, options.ignore_prompt)
    result = judge(evidence, strict=options.strict)
    if result.verdict == "undecided" and (extra := _extra_turns(recorded, played)):
        result = replace(result, reason=result.reason + (_MOVED_ON if extra > 0 else _TURNS_MISSING))
    return masked_result(result, recorded, rules, redactor)


def _extra_turns(recorded: Loaded, played: supervisor.ReplayRun) -> int:
    """Counts how many more turns a web back end now finds in the session, as when it keeps them in a database."""
    if not (recorded.scope.web_requests and recorded.rounds and played.replayed.rounds):
        return 0
    return len(user_texts(played.replayed.rounds[0].messages)) - len(user_texts(recorded.rounds[0].messages))
