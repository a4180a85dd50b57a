"""Python runs this at start-up when its folder is on the path. It may be any Python, with or without calltape.

So it keeps to what Python 2.7 can run too. Under `calltape run` it leaves notes, which `python_notes.py` reads.
"""

# ruff: noqa: PTH109, PTH118, PTH123 (pathlib would slow every start, and Python 2 has none)

import os
import sys

_OLDEST = (3, 11)
_FOLDER = os.path.join(os.sep + "tracer", "capture", "startup")  # the end of this one's path, in any environment
_NOTES = os.environ.get("CALLTAPE_RUN_PYTHONS")


def _start():  # type: () -> None
    gap = _working_folder()
    sys.path[:] = [folder for entry in sys.path for folder in (gap if entry.endswith(_FOLDER) else [entry])]
    hook = os.environ.get("CALLTAPE_STARTUP", "")
    try:
        if hook.startswith("calltape."):
            _run(hook)
    finally:
        _chain()


def _working_folder():  # type: () -> list[str]
    """Python reads `PYTHONPATH=src:$PYTHONPATH` as src and the working folder, unless our folder has filled the gap."""
    listed = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    if os.environ.get("CALLTAPE_STARTUP_ALONE") and _FOLDER in listed and os.pathsep in listed:
        try:
            return [os.getcwd()]
        except OSError:
            return []
    return []


def _run(hook):  # type: (str) -> None
    if sys.version_info < _OLDEST:
        return _watch("old", ".".join(map(str, sys.version_info[:2])))
    import importlib.util

    spec = importlib.util.find_spec("calltape")
    if not spec:
        return _watch("absent", "")
    try:
        module, _, function = hook.partition(":")
        getattr(importlib.import_module(module), function)()
    except Exception as error:
        if not _NOTES:
            raise
        # A bare folder of that name is no installation. The text of another error may quote a secret.
        cause = str(error) if isinstance(error, ImportError) else type(error).__name__
        return _watch("broken" if spec.origin else "absent", cause)
    release = sys.modules.get("calltape.version") or sys.modules["calltape"]
    return _watch("recording", getattr(release, "__version__", ""))


def _watch(state, detail):  # type: (str, str) -> None
    if _NOTES and sys.executable:
        _note(state, detail, "")
        if state != "recording" or detail != os.environ.get("CALLTAPE_RUN_VERSION"):
            sys.meta_path.insert(0, _Watcher(state, detail))


def _note(state, detail, library):  # type: (str, str, str) -> None
    try:
        line = "\0".join([sys.executable, sys.prefix, state, detail, library]).replace("\n", " ") + "\n"
        with open(_NOTES or "", "ab", 0) as file:
            file.write(getattr(os, "fsencode", str)(line))  # type: ignore[arg-type]
    except Exception:  # the run may be over
        return


class _Watcher:
    """Notes the first import of each library that could call a model. It finds no module itself."""

    def __init__(self, state, detail):  # type: (str, str) -> None
        self._state, self._detail = state, detail
        self._awaited = set(os.environ.get("CALLTAPE_RUN_LIBRARIES", "").split())

    def find_spec(self, name, path=None, target=None):  # type: (str, object, object) -> None
        if name in self._awaited:
            self._awaited.discard(name)
            _note(self._state, self._detail, name)

    find_module = find_spec  # its name before Python 3.4


def _chain():  # type: () -> None
    """Runs the sitecustomize that this one hides."""
    ours = globals()["_module"] = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing holds
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
