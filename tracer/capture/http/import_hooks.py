"""Calls back when a module has been imported, so that calltape never imports a library that the program does not use.

wrapt has such a hook too, but importing it loads `email`, `calendar` and `csv` before the program starts, which would
hide the program's own modules of those names.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from calltape.tracer.capture.session.tracebacks import hide_our_frames


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        callback(importlib.import_module(name))  # it waits, if another thread is in the middle of the import
    else:
        _finder.callbacks.setdefault(name, []).append(callback)
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)


class _Finder:
    """There is only one, so an import costs the same however many modules are awaited."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = NotifyingLoader(spec.loader, self._notify)  # type: ignore[assignment]
        return spec

    def _notify(self, module: ModuleType) -> None:
        for callback in self.callbacks.get(module.__name__, ()):
            callback(module)


_finder = _Finder()


class NotifyingLoader:
    def __init__(self, loader: Any, callback: Callable[[ModuleType], None]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            hide_our_frames(error)
            raise
        self._callback(module)
