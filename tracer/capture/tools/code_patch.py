"""Puts a handler in front of a function, in a way that the program's introspection does not notice.

A diverted function runs code that takes any arguments, so that a call which cannot bind is seen too, and raises when
it is made, not when it is awaited. Its `__code__` still gives the code that it had.
"""

import ast
import functools
import gc
import inspect
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from calltape.tracer.capture.session.tracebacks import hide_our_frames

Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_KINDS = {
    inspect.CO_COROUTINE: inspect.iscoroutinefunction,
    inspect.CO_GENERATOR: inspect.isgeneratorfunction,
    inspect.CO_ASYNC_GENERATOR: inspect.isasyncgenfunction,
}
_CODE = vars(FunctionType)["__code__"]  # Python's own descriptor, which gives the code that really runs
_PLACEHOLDER = "the link"
_TEMPLATE = """
def outer({cells}):
    def diverted(*args, **kwargs):
        try:
            return {link!r}.call(args, kwargs) if args is not None else ({cells})
        except:
            {link!r}.raising()
            raise
"""


def _kind_flags(function: Callable[..., Any]) -> int:
    """`inspect` knows a coroutine or generator function by a flag, while the interpreter goes by the instructions."""
    return sum(flag for flag, is_kind in _KINDS.items() if is_kind(function))


def wrapper(function: Callable[..., Any], handler: Handler) -> Callable[..., Any]:
    """Makes a new function that calls the handler, as a decorator does. The original is left alone."""

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        try:
            return handler(args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    code = wrapped.__code__.replace(co_flags=wrapped.__code__.co_flags | _kind_flags(function))
    return functools.update_wrapper(FunctionType(code, globals(), closure=wrapped.__closure__), function)


def copy_of(function: FunctionType) -> FunctionType:
    """Makes a function that does what this one does when it is not diverted, whatever becomes of it."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    if getattr(function, "__annotate__", None) is None:  # Python 3.14 does not copy hints that were assigned
        copy.__annotations__ = function.__annotations__
    vars(copy).pop("__wrapped__")
    vars(copy).update(vars(function))
    return copy


class _Link:
    """A constant of the new code. The collector does not look into code, so a strong reference here would leak."""

    def __init__(self, handler: Handler, code: CodeType) -> None:
        self.handler, self.code = weakref.ref(handler), code

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler: Any = self.handler()
        return handler(args, kwargs)

    def raising(self) -> None:
        if error := sys.exception():
            hide_our_frames(error, and_the_first=True)


def divert(function: FunctionType, handler: Handler) -> None:
    """Changes the function itself, so every reference to it reaches the handler, and none has to be found.

    The caller keeps the handler alive for as long as the function.
    """
    _show_original_code()
    link, template = _Link(handler, code := function.__code__), _template(len(code.co_freevars))
    function.__code__ = template.replace(
        co_consts=(*(link if constant == _PLACEHOLDER else constant for constant in template.co_consts), link),
        co_flags=template.co_flags | _kind_flags(function),
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
    )


def handler_of(function: FunctionType) -> Handler | None:
    """Gives the handler to which a function has been diverted, if any."""
    constants = _CODE.__get__(function).co_consts
    return constants[-1].handler() if constants and type(constants[-1]) is _Link else None


@functools.cache
def _show_original_code() -> None:
    """Makes `__code__` give a diverted function's own code, and every other function's as before.

    No code object can both have a function's parameters and take a call that does not fit them. So the attribute is
    replaced where it is defined, on the type of all functions. The interpreter does not use it to run one.
    """
    real, link = _CODE.__get__, _Link  # a finaliser may ask after this module has been emptied

    def original(function: FunctionType) -> Any:
        constants = (code := real(function)).co_consts
        return constants[-1].code if constants and type(constants[-1]) is link else code

    (members,) = gc.get_referents(vars(FunctionType))
    members["__code__"] = property(original, _CODE.__set__, _CODE.__delete__)
    getattr(sys, "_clear_internal_caches" if sys.version_info >= (3, 13) else "_clear_type_cache")()


@functools.lru_cache(maxsize=64)
def _template(cells: int) -> CodeType:
    """Makes code with a closure of this size, as Python demands, which stands wholly on its first line."""
    tree = ast.parse(_TEMPLATE.format(link=_PLACEHOLDER, cells="".join(f"cell{n}, " for n in range(cells))))
    for node in ast.walk(tree):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    code = compile(tree, "<calltape>", "exec")
    for _ in ("outer", "diverted"):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code
