"""Says how to run a host again, and proves that this user's machine said so.

An import, an OTLP client or a shared database can claim any entry. The signature is a keyed hash, under a secret in
the user's configuration folder, of every field that decides what would run and of the conversation's id.
"""

import functools
import hmac
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from calltape.tracer.capture import credentials
from calltape.tracer.capture.containment import warn_once
from calltape.tracer.capture.redaction import Redactor
from calltape.tracer.capture.values import Encoder
from calltape.tracer.formats.jsontext import dumps
from calltape.tracer.model import Entry, Json

_ALGORITHM = "hmac-sha256:"
_SECRET_BYTES = 32


def of_process(redactor: Redactor) -> Entry:
    """Made early, before the host can change its working folder."""
    command = [redactor.text(argument) for argument in credentials.mask_command(sys.orig_argv[1:])]
    return Entry(cwd=str(Path.cwd()), command=command)


def of_call(process: Entry, function: Callable[..., Any], passed: Mapping[str, Any], redactor: Redactor) -> Entry:
    """A function that cannot be imported by its name, such as a closure, leaves only the command."""
    entry = replace(process, arguments=redactor.value(_masked(Encoder().encode(passed))))
    function = inspect.unwrap(function)
    name, module = getattr(function, "__qualname__", "<"), getattr(function, "__globals__", {})
    if "<" not in name and module.get("__file__"):
        entry.function = f"{getattr(module.get('__spec__'), 'name', module['__name__'])}:{name}"
        entry.file = str(Path(process.cwd, module["__file__"]))
    return entry


def _masked(value: Json, name: str = "") -> Json:
    """A loop is often handed its settings, and a key among them may have no shape to know it by."""
    if isinstance(value, dict):
        return {key: _masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return credentials.MASK if type(value) is str and credentials.names_a_secret(name) else value


def signed(entry: Entry, conversation_id: str) -> Entry:
    path = _secret_path()
    try:
        return replace(entry, signature=_signature(_secret(path), entry, conversation_id))
    except OSError as error:
        warn_once(f"{path} cannot be made or read ({error.strerror}), so a replay will need --entry")
        return entry


def is_local(entry: Entry, conversation_id: str) -> bool:
    """Whether this entry was recorded for this conversation by this user here. It makes no file."""
    path = _secret_path()
    with suppress(OSError):
        if path.exists():
            return hmac.compare_digest(dumps(entry.signature), dumps(_signature(_secret(path), entry, conversation_id)))
    return False


def _signature(secret: bytes, entry: Entry, conversation_id: str) -> str:
    facts = dumps([conversation_id, entry.cwd, entry.command, entry.function, entry.file, entry.arguments])
    return _ALGORITHM + hmac.new(secret, facts, "sha256").hexdigest()


def _secret_path() -> Path:
    return user_config_path("calltape") / "secret"


@functools.cache
def _secret(path: Path) -> bytes:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linked into place when whole, so that processes which start together end with one secret.
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(_SECRET_BYTES))
            os.link(draft.name, path)
    if len(secret := path.read_bytes()) < _SECRET_BYTES:
        raise OSError(0, "it is too short; delete it")
    return secret
