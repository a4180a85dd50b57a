"""Small mechanical edits of a loop's source, of the kinds that people make by mistake or in passing."""

import ast
import copy
import re
from pathlib import Path

LOOPS = Path(__file__).with_name("loops")
EDITED_FUNCTIONS = ("run", "answer")


def planted(source, faults):
    """A comment `# NAME: CODE` in a loop gives the line that has the fault NAME."""
    for fault in faults:
        source, count = re.subn(rf"(?m)^( *)\S.*  # {fault}: (.*)$", r"\1\2", source)
        assert count == 1, fault
    return source


def mutants_of(source):
    """Gives the source of every mutant, by a description of its edit."""
    tree, made = ast.parse(source), {}
    functions = [node for node in ast.walk(tree) if getattr(node, "name", None) in EDITED_FUNCTIONS]
    for node in (node for function in functions for node in ast.walk(function)):
        for text in _replacements(node):
            twins = {}
            twin = copy.deepcopy(tree, twins)
            edited = _Replace(twins[id(node)], text).visit(twin)
            made[f"line {node.lineno}, column {node.col_offset}: {' '.join(text.split())[:90]}"] = ast.unparse(edited)
    return made


class _Replace(ast.NodeTransformer):
    def __init__(self, target, text):
        statements = ast.parse(text).body
        self.target, self.new = target, statements[0].value if isinstance(target, ast.expr) else statements

    def visit(self, node):
        return self.new if node is self.target else self.generic_visit(node)


def _replacements(node):
    text = ast.unparse(node) if isinstance(node, ast.stmt | ast.expr) else ""
    match node:
        case ast.Expr() | ast.AugAssign():
            return ["pass", f"{text}\n{text}"]
        case ast.Return():
            return ["return None", "return 'ok'", "return '{}'"]
        case ast.If(test=test):
            return [text.replace(ast.unparse(test), f"not ({ast.unparse(test)})", 1)]
        case ast.For(target=ast.Name(id=name), iter=rows) if name != "_":
            head = f"in {ast.unparse(rows)}:"
            parts = (text.replace(head, f"in list({ast.unparse(rows)})[{part}]:", 1) for part in (":1", "1:", "::-1"))
            return [*parts, f"{text}\n    break"]
        case ast.Try():
            return [text.replace("except Exception", f"except {name}") for name in ("KeyError", "ValueError")]
        case ast.Call(func=ast.Attribute(attr="loads"), args=[value]):
            return [ast.unparse(value)]
        case ast.Call(func=ast.Attribute(attr="dumps"), args=[value]):
            forms = ("{}", "str({})", "json.dumps({}, indent=1)", "json.dumps({{'result': {}}})", "str({})[:12]")
            return [*(form.format(ast.unparse(value)) for form in forms), "''"]
        case ast.Name(id="call", ctx=ast.Load()):
            return ["calls[0]", "calls[-1]"]
        case ast.Name(id="place", ctx=ast.Load()):
            return ["0", "-1 - place"]
    return []
