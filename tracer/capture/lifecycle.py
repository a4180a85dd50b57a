"""Starts and stops recording: for `tracer.init`, for a program under `calltape run`, and for a replay."""

import atexit
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from calltape.tracer import config
from calltape.tracer.capture import adapters, program_folders
from calltape.tracer.capture.http import clients, sightings
from calltape.tracer.capture.inbound import hooks
from calltape.tracer.capture.session import caught_exceptions, live_round, uncaught_exceptions
from calltape.tracer.capture.session.interceptor import Interceptor
from calltape.tracer.capture.session.loaded_sources import LoadedSources
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.capture.tools.offered import OfferedTools
from calltape.tracer.config import record_settings
from calltape.tracer.errors import CalltapeError
from calltape.tracer.failsafe import Halt, log_internal_error, set_error_handler, suppress_internal_errors, warn_once
from calltape.tracer.redaction.redactor import Rule
from calltape.tracer.store.location import Database, Location, locate
from calltape.tracer.store.outbox import Outbox

_FOLDERS = "CALLTAPE_RUN_FOLDERS"  # those that the processes above this one took settings from
_FORWARDING = ("OTEL_EXPORTER_OTLP_", "CALLTAPE_FORWARD", "CALLTAPE_MIRROR")
_named_store: str | None = None  # CALLTAPE_DB, when the store was last chosen
_given_share: float | None = None  # the `sample` that `init` was last given


def start(db: Database = None, redact: Rule | Iterable[Rule] = (), sample: float | None = None) -> None:
    """Starts recording. A wrong argument raises; a wrong setting is logged, and then nothing is recorded."""
    global _given_share
    runtime.add_rules([redact] if isinstance(redact, str | re.Pattern) or callable(redact) else redact)
    if runtime.replaying:
        with suppress_internal_errors("the program's settings"):
            if program_folders.include_process():
                runtime.add_rules(record_settings.load().redact)
        return
    if run_manifest := os.environ.get(record_settings.RUN_MANIFEST):  # also where Python has skipped the hook
        runtime.run_manifest = Path(run_manifest)
    location = locate(db) if db else None
    _given_share = _given_share if sample is None else record_settings.share(sample, "sample")
    try:
        has_new_folders = program_folders.include_process()
        if not record_settings.switched_on():
            return
        if has_new_folders or not runtime.outbox:
            _load_settings()
        if not runtime.outbox:
            _forward_on_request()
        _record_to(location)
    except (CalltapeError, OSError) as error:
        warn_once(f"nothing is recorded. {error}")
    if _given_share is not None:
        runtime.sample = _given_share


def _load_settings() -> None:
    """Loads the settings. A wrong one ends the recording, which would otherwise lack the program's rules."""
    try:
        runtime.load_settings()
    except (CalltapeError, OSError):
        outbox, runtime.outbox, runtime.forwarder = runtime.outbox, None, None
        if outbox:
            outbox.close()
        raise


def _forward_on_request() -> None:
    if any(name.startswith(_FORWARDING) for name in os.environ):
        with suppress_internal_errors("a forwarded span"):
            from calltape.tracer.capture import otlp_forwarder

            runtime.forwarder = otlp_forwarder.from_environment()


def _record_to(location: Location | None) -> None:
    global _named_store
    if location or not runtime.outbox or _named_store != os.environ.get("CALLTAPE_DB"):
        _named_store = os.environ.get("CALLTAPE_DB")
        runtime.open(location or locate())
        set_error_handler(_count_as_lost)
        _attach()


def _count_as_lost(subject: str, error: Exception) -> None:
    message = log_internal_error(subject, error)
    if runtime.outbox:
        runtime.outbox.lose(message)


def _attach(*interceptors: Interceptor) -> None:
    runtime.interceptors = OfferedTools(), *interceptors
    clients.install()
    hooks.install()
    adapters.install()
    uncaught_exceptions.watch_threads()
    atexit.unregister(stop)
    atexit.register(stop)  # after the outbox's own, so that it runs first


def start_under_run() -> None:
    """The start-up hook of `calltape run`. Other releases call it by this name, from their own environments."""
    runtime.discovers = True
    config.include(related=map(Path, json.loads(os.environ.get(_FOLDERS, "[]"))))
    start()
    sightings.watch()
    with suppress(OSError):  # the working folder is gone, which `start` has logged
        os.environ[_FOLDERS] = json.dumps(list(map(str, config.folders())))


def start_replay(
    player: Interceptor,
    outbox: Outbox,
    commands: Iterable[Sequence[str]] = (),
    on_halt: Callable[[str], object] = lambda reason: None,
) -> None:
    """Lets a player answer the program's calls. Every conversation goes to this outbox, whatever the program asks.

    `commands` name the replayed program, as they would follow `python`. Its rules mask what it sends, as on the tape.
    An error of calltape's stops the program. `on_halt` is told first, as the program may swallow even a `Halt`.
    """

    def halt(subject: str, error: Exception) -> NoReturn:
        on_halt(reason := f"{subject[:1].upper()}{subject[1:]} could not be replayed: {error}.")
        raise Halt(reason) from error

    for command in commands:
        program_folders.include_command(command)
    set_error_handler(halt)
    runtime.replaying, runtime.discovers, runtime.run_manifest = True, True, None
    runtime.load_settings()
    runtime.sources = LoadedSources(str(Path.cwd()), may_be_edited=False)  # a sandbox may have just copied them
    runtime.sample, runtime.forwarder, runtime.outbox = 1.0, None, outbox
    _attach(player)


def flush() -> bool:
    if not runtime.outbox:
        return True
    with suppress_internal_errors("a reply"):
        live_round.catch_up(None)
        if runtime.forwarder:
            runtime.forwarder.flush()
    return runtime.outbox.flush()


def stop() -> None:
    """Ends what is open, delivers it, and leaves the process as if recording had never started."""
    global _given_share
    atexit.unregister(stop)
    with suppress_internal_errors("the end of the program"):
        caught_exceptions.stop_tracing()
        live_round.settle_all(interrupted=uncaught_exceptions.record_last())
        if runtime.forwarder:
            runtime.forwarder.flush()
    if runtime.outbox:
        with suppress(OSError):
            # `calltape run` is waiting to take the journal in, so only it need spend the time to import SQLAlchemy.
            if runtime.outbox.location.path and runtime.run_manifest and runtime.run_manifest.exists():
                runtime.outbox.leave_to_reader()
        runtime.outbox.close()
    runtime.reset()
    config.forget_program()
    _given_share = None
    set_error_handler(log_internal_error)
