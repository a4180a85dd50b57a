"""A function's parameters: what a call passed by name, even if it cannot bind, and how to make that call again."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from calltape.tracer.model import Json
from calltape.tracer.signatures import signature

_SURPLUS = "*"  # holds the positional arguments that no parameter takes


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._all: list[inspect.Parameter] = []
        with suppress(TypeError, ValueError):  # some built-ins have no signature
            self._all = list(signature(function).parameters.values())
        self._positional = [p.name for p in self._all if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._rest = next((p.name for p in self._all if p.kind is p.VAR_POSITIONAL), _SURPLUS)
        self._receiver = next((name for name in self._positional[:1] if name in ("self", "cls")), None)

    def passed(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Names the arguments of a call, without Python's defaults and without a method's own object."""
        named = dict(zip(self._positional, args, strict=False))
        if self._receiver:
            named.pop(self._receiver, None)
        if rest := args[len(self._positional) :]:
            named[self._rest] = list(rest)
        if given_twice := named.keys() & kwargs.keys():  # such a call cannot bind, and must not look like one that can
            named[_SURPLUS] = sorted(given_twice)
        return named | dict(kwargs)

    def surplus(self, kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Gives what `**kwargs` takes of a call, or None for a function without it."""
        own = {p.name for p in self._all if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._all)
        return {name: value for name, value in kwargs.items() if name not in own} if takes_any else None

    def call_of(self, passed: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Turns the result of `passed` back into positional and keyword arguments."""
        kwargs = dict(passed)
        rest = kwargs.pop(self._rest, [])
        names = self._positional if rest else [p.name for p in self._all if p.kind is p.POSITIONAL_ONLY]
        return [*(kwargs.pop(name) for name in names if name in kwargs), *rest], kwargs

    def described(self) -> Json:
        """Gives the value for `Scope.functions`. Defaults are left out, as one may be a secret."""
        parameters = [
            {
                "name": p.name,
                "kind": p.kind.name.lower(),
                "required": p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD),
                "annotation": _annotation(p),
            }
            for p in self._all
            if p.name != self._receiver
        ]
        return {"parameters": parameters}


def _annotation(parameter: inspect.Parameter) -> str:
    if parameter.annotation is parameter.empty:
        return ""
    given = parameter.annotation
    return given if isinstance(given, str) else inspect.formatannotation(given)
