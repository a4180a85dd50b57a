"""The random key that each user has in their configuration folder, and the hashes that are made with it."""

import functools
import hashlib
import hmac
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from calltape.tracer.redaction.masks import TAG_LENGTH

_KEY_BYTES = 32
_LETTERS = "bcdfghjkmnqrtvxz"  # they spell no word that a diagnosis or a rule looks for
_SALT_DIGITS = 16
_ITERATIONS = 10_000  # a few milliseconds, which your program pays once for each masked user; stored hashes rely on it
_PROCESS_KEY = os.urandom(_KEY_BYTES)


def path() -> Path:
    from platformdirs import user_config_path  # most commands never need the key

    return user_config_path("calltape") / "secret"


@functools.cache
def read(file: Path) -> bytes:
    """Reads the key, and first makes it if there is none. Raises OSError."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linked into place when whole, so that processes which start together end with one key.
        with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(_KEY_BYTES))
            os.link(draft.name, file)
    if len(key := file.read_bytes()) < _KEY_BYTES:
        raise OSError(0, "it is too short; delete it")
    return key


def current() -> bytes:
    """Gives the user's key, or one for this process alone where the home folder cannot be written."""
    try:
        return read(path())
    except OSError:
        return _PROCESS_KEY


def tag(key: bytes, secret: str) -> str:
    """Gives a few letters that tell a secret from others, and say nothing about it to anyone without the key."""
    digest = hmac.digest(key, b"mask " + secret.encode("utf-8", "surrogatepass"), "sha256")
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:TAG_LENGTH])


def fingerprint(text: str) -> str:
    """Gives a slow, salted hash that any machine can check with `has_fingerprint`.

    One user's fingerprints share a salt, so a search through a whole store hashes a name once for each who recorded.
    """
    return fingerprint_under(hmac.digest(current(), b"salt", "sha256").hex()[:_SALT_DIGITS], text)


def has_fingerprint(text: str, given: str) -> bool:
    salt, dash, _ = given.partition("-")
    return bool(dash) and given == fingerprint_under(salt, text)


@functools.lru_cache(maxsize=16_384)
def fingerprint_under(salt: str, text: str) -> str:
    data, salt_bytes = (each.encode("utf-8", "surrogatepass") for each in (text, salt))
    return f"{salt}-{hashlib.pbkdf2_hmac('sha256', data, salt_bytes, _ITERATIONS, 16).hex()}"
