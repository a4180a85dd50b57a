"""Reads the signatures and type hints of the user's functions. A hint may name what only type checkers import.

From Python 3.14 on, such a hint needs no quotes, and makes `inspect.signature` raise.
"""

import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Like `inspect.signature`. If a hint cannot be evaluated, all are text, as if they had been quoted."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        with suppress(Exception):  # a hint is the program's own code, and may raise anything
            return inspect.signature(function)
        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def typed_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Gives a signature whose hints are for `evaluated`. Unlike text, they can name a local type."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        with suppress(Exception):
            return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return signature(function)


def evaluated(hint: Any, function: Callable[..., Any]) -> Any:
    """Turns one of a function's hints into a type, whatever its others are. Raises NameError for an unknown name."""
    source = source_of(function)
    names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source))
    holder = SimpleNamespace(__annotations__={"hint": Any if hint is inspect.Signature.empty else hint})
    return typing.get_type_hints(holder, names, include_extras=True)["hint"]


def source_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the function behind partials and decorators."""
    while isinstance(function, partial):
        function = function.func
    source: Callable[..., Any] = inspect.unwrap(function)
    return source
