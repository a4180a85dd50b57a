"""Hashes source files and single functions. Recordings keep these hashes, so they are a stored format.

No hash depends on the version of Python, on line ends, or on where the project lies.
"""

import ast
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

UNKNOWN = ""  # in place of a hash, where it is not known what ran
_LARGEST_FILE = 4 * 2**20
_ESCAPE = re.compile(r"""(\\[\n\\'"abfnrtv0-7xNuU])|\\""")
_PASSWORD = re.compile(
    rb"""(?i)((?:pass(?:w|phrase|\b)|pwd|secret)\w{0,40}["']?]? ?(?:: str =|==|[:=,]) ?)(["'])[^\s"'\\]+\2"""
)
_URL_PASSWORD = re.compile(rb"""(://[^\s:/"']{0,99}:)[^\s@/"'{}]{1,99}(?=@)""")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers")
_WITHOUT_EFFECT = frozenset({"annotation", "decorator_list", "returns", "type_comment", "type_params", "kind", "ctx"})


def read(path: Path) -> bytes | None:
    """Reads a file, unless it is missing, too large or no regular file. The path may come from an untrusted tape."""
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_FILE else None
    except (OSError, ValueError):
        return None


def file_hash(data: bytes) -> str:
    return hashlib.sha256(_without_passwords(data.replace(b"\r\n", b"\n"))).hexdigest()[:8]


def _without_passwords(data: bytes) -> bytes:
    """Leaves out what could be guessed by trying it against a hash. A key is too long for that."""
    return _URL_PASSWORD.sub(rb"\1", _PASSWORD.sub(rb"\1\2\2", data))


@dataclass(frozen=True, slots=True)
class Function:
    hash: str
    names: frozenset[str]  # every name and attribute that it uses, or that the helpers in its file do


class SourceFile:
    """The functions of one file. A file that cannot be parsed has none.

    A function's hash covers its own code, and the functions, classes, constants and sibling methods of this file that
    it uses. Layout, comments, docstrings, annotations and decorators do not count.
    """

    def __init__(self, data: bytes) -> None:
        self._functions: defaultdict[tuple[str, int], list[ast.AST]] = defaultdict(list)  # by name and first line
        self._globals: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self._siblings: dict[ast.AST, dict[str, ast.AST]] = {}  # for each method, those of its class
        self.function = functools.cache(self._function)
        self._spelled: dict[ast.AST, tuple[str, set[str]]] = {}
        try:
            # Python warns of an unknown escape such as \d, and the program must not get that warning from us.
            tree = ast.parse(_ESCAPE.sub(lambda escape: escape[1] or r"\\", decode_source(_without_passwords(data))))
        except (SyntaxError, ValueError, RecursionError, SystemError):
            return
        for name, statement in _bindings(tree.body):
            self._globals[name].append(statement)
        for node in ast.walk(tree):
            if isinstance(node, _FUNCTIONS):
                first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                self._functions[node.name, first_line].append(node)
            elif isinstance(node, ast.Lambda):
                self._functions["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.ClassDef):
                methods: dict[str, ast.AST] = {each.name: each for each in node.body if isinstance(each, _FUNCTIONS)}
                self._siblings.update(dict.fromkeys(methods.values(), methods))

    def _function(self, name: str, first_line: int) -> Function | None:
        """Finds a function as its code object names it. Lambdas on one line count as one."""
        own = self._functions.get((name, first_line))
        if not own:
            return None
        reached, waiting, names = set(own), list(own), set[str]()
        try:
            while waiting:
                used = self._spell(node := waiting.pop())[1]
                names |= used
                helpers = {helper for each in used for helper in self._helpers(each, node)} - reached
                reached |= helpers
                waiting += helpers
        except RecursionError:
            return None
        text = "\n".join(sorted(self._spell(node)[0] for node in reached))
        return Function(file_hash(text.encode()), frozenset(each.rpartition(".")[2] for each in names))

    def hashes_of(self, name: str) -> set[str]:
        """Hashes every function of this name, wherever it stands in the file."""
        found = (self.function(*place) for place in self._functions if place[0] == name)
        return {function.hash for function in found if function}

    def _helpers(self, name: str, user: ast.AST) -> list[ast.AST]:
        if not name.startswith("self."):
            return self._globals.get(name, [])
        method = self._siblings.get(user, {}).get(name.removeprefix("self."))
        return [method] if method else []

    def _spell(self, node: ast.AST) -> tuple[str, set[str]]:
        """Gives a node's code in a form of our own, and the names that it uses. Attributes have a dot in front."""
        if node not in self._spelled:
            used: set[str] = set()
            self._spelled[node] = _spelling(node, used), used
        return self._spelled[node]


def _local_names(function: ast.AST) -> set[str]:
    nodes = list(ast.walk(function))
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names.difference(*(node.names for node in nodes if isinstance(node, ast.Global)))


def _bindings(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    """Finds the statements that define a module's names, also inside `if`, `try` and `with`, but not in a loop."""
    for statement in statements:
        if isinstance(statement, _DEFINITIONS):
            yield statement.name, statement
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
            yield from ((name.id, statement) for name in names)
        elif not isinstance(statement, ast.For | ast.While) and not _is_main_guard(statement):
            for block in _BLOCKS:
                yield from _bindings(getattr(statement, block, []))


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__main__'" in ast.dump(statement.test)


def _spelling(node: object, used: set[str]) -> str:
    """Writes out a syntax tree. `ast.dump` will not do, as each version of Python adds fields to it."""
    if isinstance(node, list):
        return f"[{','.join(_spelling(each, used) for each in node)}]"
    if not isinstance(node, ast.AST):
        return hex(node) if type(node) is int else ascii(node)  # a long integer has no decimal form
    if isinstance(node, ast.Name):
        used.add(node.id)
    elif isinstance(node, ast.Attribute):
        used.add(f"{'self' if getattr(node.value, 'id', '') in ('self', 'cls') else ''}.{node.attr}")
    inner = set() if isinstance(node, (*_FUNCTIONS, ast.Lambda)) else used
    fields = [f"{name}={_spelling(value, inner)}" for name, value in _fields(node) if value is not None and value != []]
    if inner is not used:
        used |= inner - _local_names(node)
    return f"{type(node).__name__}({','.join(fields)})"


def _fields(node: ast.AST) -> list[tuple[str, object]]:
    """Lists the fields of a node that bear on what the code does."""
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _WITHOUT_EFFECT}
    if isinstance(node, _DEFINITIONS):
        fields["body"] = node.body[ast.get_docstring(node, clean=False) is not None :]
    elif isinstance(node, ast.JoinedStr):  # some versions of Python put empty strings between the parts
        fields["values"] = [each for each in node.values if not isinstance(each, ast.Constant) or each.value]
    return sorted(fields.items())
