"""The project's shape: which way imports run, and where the manual's links lead."""

import ast
import functools
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.support import ROOT, calltape, calltape_json, says

PACKAGES = ("calltape", "tracer", "replay", "dashboard", "migrations")
# A package imports from its own layer and from those before it. The longest name that fits a module places it.
LAYERS = [
    "version full_package tracer.model tracer.errors tracer.hints tracer.config "
    "tracer.jsontext tracer.unicode_escapes tracer.failsafe tracer.user_code tracer.signatures",
    "tracer.providers tracer.serialize tracer.reader tracer.files tracer.redaction tracer.otel "
    "tracer.sources tracer.search",
    "migrations tracer.store tracer.symptoms tracer.lint tracer.cost",
    "tracer tracer.capture tracer.guard tracer.transfer tracer.reports",
    "replay",
    "dashboard frames demo cli __main__ __init__",
]


def source_files():
    """By their place in the wheel. The links in calltape/ are not followed."""
    return {
        str(path.relative_to(ROOT) if package == "calltape" else "calltape" / path.relative_to(ROOT)): path
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


MODULES = {
    name.removesuffix(".py").replace("/", "."): path for name, path in source_files().items() if path.suffix == ".py"
}


@functools.cache
def imports():
    """Each module with each name that it imports: at the top, in a function, or only for types."""
    pairs = []
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                pairs += [(module, start + alias.name) for alias in node.names]
    return pairs


def own_imports():
    """Each module with each module of ours that it imports."""
    for module, name in imports():
        owners = (name, f"{name}.__init__", name.rpartition(".")[0], f"{name.rpartition('.')[0]}.__init__")
        if used := next((owner for owner in owners if owner in MODULES), None):
            yield module, used


def layer(module):
    names = ((name, number) for number, names in enumerate(LAYERS) for name in names.split())
    return max((len(name), number) for name, number in names if f"{module}.".startswith(f"calltape.{name}."))[1]


@functools.cache
def room(module):
    """Its package. In a package that has packages inside it, each module counts by itself."""
    package = module.rpartition(".")[0]
    has_packages = any(other.startswith(f"{package}.") and other.count(".") > module.count(".") for other in MODULES)
    return module if has_packages else package


def test_few_modules_read_recordings_without_the_masks_of_later_rules():
    """Whatever shows or exports a recording gets it from `reports.retrieval`. These store, check or replay it."""
    readers = {
        name.removeprefix("calltape/").removesuffix(".py")
        for name, path in source_files().items()
        if path.suffix == ".py" and re.search(r"\bloader(\.| import .*)(recording|scopes)", path.read_text("utf-8"))
    }
    assert readers == {
        *("tracer/reports/retrieval", "tracer/store/health", "cli/commands/delete", "demo/probe"),
        *("tracer/transfer/ingest", "tracer/transfer/grown_logs", "tracer/transfer/trace_cache"),
        *("replay/plan/inputs", "replay/batch", "replay/plan/companions"),
    }


def test_imports_keep_to_the_six_layers():
    pairs = list(own_imports())
    assert len(pairs) > 1000
    assert [(module, used) for module, used in pairs if layer(used) > layer(module)] == []


def test_no_packages_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for module, used in set(own_imports()):
        needs[room(module)] |= {room(used)} - {room(module)}
    assert len(list(TopologicalSorter(needs).static_order())) > 30  # it raises CycleError, which names the circle


def test_migrations_import_no_live_code():
    assert [pair for pair in imports() if pair[0].startswith("calltape.migrations") and "calltape" in pair[1]] == []


def test_only_the_store_speaks_sql():
    speaking = {module for module, used in imports() if used.startswith(("sqlalchemy", "sqlite3"))}
    assert {module.rpartition(".")[0] for module in speaking} == {
        "calltape.tracer.store",
        "calltape.migrations.versions",
    }


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_in_the_manual_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for name, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name} links to {name}"
            assert not section or section in anchors(target), f"{page.name} links to {name}#{section}"


def test_the_readme_lists_every_page_of_the_manual():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.cold
def test_the_command_knows_its_version():
    assert re.fullmatch(r"calltape \d+\.\d+\.\d+\n", calltape("--version").stdout)


def test_a_script_beside_the_clone_is_recorded(model):
    Path("calltape").mkdir()
    Path("app.py").write_text(
        "import openai\nfrom calltape import tracer\ntracer.init()\n"
        "openai.OpenAI().chat.completions.create(model='m', messages=[{'role': 'user', 'content': '你好'}])\n",
        "utf-8",
    )
    model.queue = [says("你好。")]
    subprocess.run([sys.executable, "app.py"], check=True)
    assert [found["question"] for found in calltape_json("list")] == ["你好"]
