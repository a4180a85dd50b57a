"""Names an MCP server by its script or its host. Other arguments, a URL's path and the environment may be secret."""

import re
from itertools import pairwise
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.redaction.known_secrets import secrets_in

_PROGRAM = re.compile(r"[^-:=\s][^:=\s]*\.(?:py|[mc]?js|ts)|(?!-)[\w@./-]*(?:mcp|server)[\w@./-]*")
_TAKES_A_SECRET = re.compile(r"-[\w-]*(?:key|token|secret|pass|pwd|auth|cred|header)[\w-]*", re.I)
_MOST_ALIKE = 64
_alike: dict[str, list[int]] = {}  # by name, a hash of each server's whole address, in the order of their first use


def name_of(server: Any) -> str:
    """Takes a URL, or the parameters of a stdio server. Servers that would share a name are numbered."""
    if hasattr(server, "command"):
        address = [server.command, *server.args]
        plain = (each for before, each in pairwise(address) if not _TAKES_A_SECRET.fullmatch(before))
        program = next(filter(_PROGRAM.fullmatch, plain), server.command)
        name = f"stdio:{PurePath(program).name}"
        for variable, value in (server.env or {}).items():  # the server may repeat one in an answer
            for secret in secrets_in(variable, value):
                runtime.redactor.learn(secret)
    else:
        address, name = [str(server)], f"http:{urlsplit(str(server)).hostname}"
    alike, own = _alike.setdefault(name, []), hash(tuple(address))
    if own not in alike:
        alike[_MOST_ALIKE - 1 :] = [own]
    return runtime.redactor.text(f"{name} #{number}" if (number := alike.index(own) + 1) > 1 else name)
