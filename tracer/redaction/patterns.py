"""What a credential looks like: the shapes of well-known keys, and where requests carry theirs.

A shape matches a whole token only, so it never fires inside a signature or other opaque blob that a provider wants
back unchanged. Each has a literal clue, because a search for the clues is many times faster than the patterns.
"""

import functools
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from calltape.tracer.model import Json
from calltape.tracer.redaction import named_values
from calltape.tracer.redaction.masks import MASK as MASK
from calltape.tracer.redaction.secret_names import names_a_secret

# A token may also follow an escape, as it does in JSON that is held in a string.
_START = r"(?:(?<![A-Za-z0-9+/_-])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))"
_END = r"(?![A-Za-z0-9+_-])"
_MIXED = r"(?=[\w-]*[0-9A-Z])"  # a lower-case slug, such as sk-learn-for-beginners, is no key
_TOKENS = {
    "sk-": rf"sk-{_MIXED}[\w-]{{20,}}",  # OpenAI, Anthropic, DeepSeek, Moonshot, DashScope, OpenRouter
    "sk_": rf"g?sk_(?:live_|test_)?{_MIXED}[A-Za-z0-9]{{24,}}",  # Groq, Stripe, ElevenLabs
    "rk_live_": r"rk_live_[A-Za-z0-9]{24,}",
    "AIza": r"AIza[\w-]{35}",
    "AKIA": r"AKIA[A-Z0-9]{16}",
    "ASIA": r"ASIA(?=[A-Z]*[0-9])[A-Z0-9]{16}",
    "LTAI": r"LTAI[A-Za-z0-9]{12,20}",  # Alibaba Cloud
    "AKID": r"AKID[A-Za-z0-9]{32}",  # Tencent Cloud
    "bce-v3/": r"bce-v3/ALTAK-\w+/[0-9a-f]{20,}",  # Baidu Qianfan
    "github_pat_": r"github_pat_\w{22,}",
    **{f"gh{kind}_": rf"gh{kind}_[A-Za-z0-9]{{30,}}" for kind in "posu"},
    "glpat-": r"glpat-[\w-]{20,}",
    "hf_": r"hf_[A-Za-z0-9]{30,}",
    "xox": r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    **{prefix: rf"{prefix}{_MIXED}[\w-]{{30,}}" for prefix in ("xai-", "pplx-", "nvapi-", "tvly-")},
    "eyJ": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",  # a JSON Web Token
}
_ESCAPED_LETTER = r"\\++u(?!00[0-7])[0-9a-fA-F]{4}"  # beyond ASCII; `json_escapes` undoes the others
# Source code that reads URLs has a regular expression in the user's place. The .+ in kim.+tag is none.
_NO_PATTERN = r"(?!\[\^|\][*+]|\(\?|(?<![A-Za-z0-9])\.[*+](?![A-Za-z0-9]))"
_USER = rf'(?>(?:{_NO_PATTERN}[^\s/:@"\\]|{_ESCAPED_LETTER})*)'  # `*+` is faulty before Python 3.11.5
_PASSWORD = rf'(?:[^\s/"\\]|{_ESCAPED_LETTER})+'
_IN_CONTEXT = {
    "Bearer ": r"(?<=Bearer )(?=[\w.~+/-]*[0-9A-Z])[\w.~+/-]{16,}=*",
    "Basic ": r"(?<=Basic )(?=[A-Za-z+/]*[0-9=])[A-Za-z0-9+/]{16,}=*",
    "://": rf"(?<=://){_USER}:{_PASSWORD}(?=@)",
    "key=": r"(?<=[?&]key=)[\w.%-]{16,}",
    "Signature=": r"(?<=Signature=)[0-9a-f]{64}(?![0-9a-f])",  # AWS
    "PRIVATE KEY": r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
}
SHAPES = {clue: f"{_START}{shape}{_END}" for clue, shape in _TOKENS.items()} | _IN_CONTEXT
_USER_IN_URL = re.compile(rb'://[^\s/"@]*+@')
_OUTLINE = bytes(b"x"[0] if re.fullmatch(rb"[\w./~+%=:-]", bytes([byte])) else b" "[0] for byte in range(256))
_SHORTEST_TOKEN = b"x" * 15
_CLUES = re.compile("|".join(re.escape(clue) for clue in SHAPES if clue != "://").encode())
_LEAD = len("Bearer ")
_SERVER, _TOKEN = b'"server_', b'"authorization_token"'

_KEY_LIKE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w.+/=:~-]{16,4096}", re.ASCII)
KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key", b"x-amz-security-token")


def may_hold_one(data: bytes) -> bool:
    """Tells quickly whether a shape or a name may match. Shapes are sought only in long words."""
    outline, words, end = data.translate(_OUTLINE) + b" ", set(), 0
    while (start := outline.find(_SHORTEST_TOKEN, end)) >= 0:
        words.add(data[start - _LEAD if start > _LEAD else 0 : (end := outline.find(b" ", start))])
    if (words and _CLUES.search(b" ".join(words))) or named_values.may_be_in(data) or may_name_mcp_server(data):
        return True
    return data.find(b"PRIVATE KEY") >= 0 or (ord("@") in data and _USER_IN_URL.search(data) is not None)


@functools.lru_cache(maxsize=32)
def key_in_header(value: bytes) -> str:
    """Gives the key in a header. A provider may quote it in a refusal, and many keys have no known shape."""
    key = value.decode("latin-1").rpartition(" ")[2]
    is_one_off = key.startswith("Signature=")  # AWS's has a shape, and each request has another
    return key if _KEY_LIKE.fullmatch(key) and not is_one_off else ""


def keys_in_url(url: str) -> list[str]:
    """Lists the keys in a URL, which an HTTP library quotes in its errors."""
    parts = urlsplit(url)
    values = [value for name, value in parse_qsl(parts.query) if name != "api-version"]
    return list(filter(_KEY_LIKE.fullmatch, [*values, parts.password or ""]))


def without_credentials(url: str) -> str:
    """Drops a URL's user, password and query, except the version that Azure needs."""
    parts = urlsplit(url)
    query = urlencode([(name, value) for name, value in parse_qsl(parts.query) if name == "api-version"])
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, query, ""))


def may_name_mcp_server(data: bytes) -> bool:
    return data.find(_SERVER) >= 0 or data.find(_TOKEN) >= 0


def mask_mcp_servers(value: Json) -> bool:
    """Masks the credentials of MCP servers in a body, in place, and tells whether there were any."""
    if isinstance(value, list):
        return bool(sum(map(mask_mcp_servers, value)))
    if not isinstance(value, dict):
        return False
    if value.keys().isdisjoint(("server_label", "server_url", "authorization_token")):
        return mask_mcp_servers(list(value.values()))
    before = dict(value)
    if isinstance(value.get("headers"), dict):
        value["headers"] = dict.fromkeys(value["headers"], MASK)
    value.update((name, MASK) for name in ("authorization", "authorization_token") if value.get(name))
    return value != before


def mask_command(command: list[str], mask: Callable[[str], str]) -> list[str]:
    """Masks the value of an option such as --api-key."""
    masked = []
    for before, argument in zip(["", *command], command, strict=False):
        option, equals, value = argument.partition("=")
        if before.startswith("-") and names_a_secret(before) and not argument.startswith("-"):
            masked.append(mask(argument))
        else:
            masked.append(f"{option}={mask(value)}" if equals and names_a_secret(option) else argument)
    return masked
