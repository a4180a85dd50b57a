"""Signs an entry, to prove that this user's machine recorded it, and masks one without losing that proof.

An import, an OTLP client or a shared database can claim any entry. The signature is a keyed hash, under a secret in
the user's configuration folder, of every field that decides what would run and of the conversation's id.
"""

import hmac
from contextlib import suppress
from dataclasses import replace

from calltape.tracer.failsafe import warn_once
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Entry
from calltape.tracer.redaction import patterns, user_key
from calltape.tracer.redaction.redactor import Redactor

_ALGORITHM = "hmac-sha256:"


def masked_command(command: list[str], redactor: Redactor) -> list[str]:
    return [redactor.text(argument) for argument in patterns.mask_command(command, redactor.whole)]


def masked(entry: Entry, conversation_id: str, redactor: Redactor) -> Entry:
    """Masks an entry that was recorded earlier. If this user had signed it, it is signed again and can still run."""
    new = replace(entry, command=masked_command(entry.command, redactor), arguments=redactor.value(entry.arguments))
    return signed(new, conversation_id) if new != entry and is_local(entry, conversation_id) else new


def signed(entry: Entry, conversation_id: str) -> Entry:
    path = user_key.path()
    try:
        return replace(entry, signature=_signature(user_key.read(path), entry, conversation_id))
    except OSError as error:
        warn_once(f"{path} cannot be made or read ({error.strerror}), so a replay must be given an entry")
        return entry


def is_local(entry: Entry, conversation_id: str) -> bool:
    """Whether this entry was recorded for this conversation by this user here. It makes no file."""
    path = user_key.path()
    with suppress(OSError):
        if path.exists():
            expected = _signature(user_key.read(path), entry, conversation_id)
            return hmac.compare_digest(dumps(entry.signature), dumps(expected))
    return False


def _signature(secret: bytes, entry: Entry, conversation_id: str) -> str:
    app = [entry.app, entry.app_file] if entry.app else []  # older signatures have neither
    newer = [entry.python, entry.python_path, entry.test]  # nor these
    call = [entry.function, entry.file, entry.arguments]
    facts = dumps([conversation_id, entry.cwd, entry.command, *call, *app, *[newer] * any(newer)])
    return _ALGORITHM + hmac.new(secret, facts, "sha256").hexdigest()
