"""The `calltape` command. Each subcommand is a module with a function `command`, imported only when it is needed."""

import functools
import gc
import importlib
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from calltape.cli.console import BAD_INPUT, complain
from calltape.tracer.errors import CalltapeError
from calltape.version import __version__

# By panel. Each is a module of `commands`, which may give typer more settings in `OPTIONS`.
COMMANDS = {
    "Record": ("demo", "run", "import", "serve"),
    "Diagnose": ("ui", "symptoms", "list", "show", "mute", "lint", "cost"),
    "Verify a fix": ("replay", "test", "stress", "fork", "try", "diff"),
    "Keep the store": ("export", "prune", "delete", "doctor"),
}
_RESERVED = ("import", "list", "try")  # Python's own words, so their modules' names end in an underscore


class _PlainSwitches:
    """Shows a switch in the help by its name alone. Typer would add `<bool>`, as if it took a value."""

    def get_params(self, ctx: Any) -> Any:
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            if getattr(param, "is_flag", False):
                param.metavar = ""
        return params


class _Command(_PlainSwitches, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Hands what follows `--` to the hidden option `--typed`, if there is one. Typer would mix it with the ids."""
        if "--" in args and any("--typed" in param.opts for param in self.params):
            end = args.index("--")
            args = [*args[:end], *(part for word in args[end + 1 :] for part in ("--typed", word))]
        return super().parse_args(ctx, args)


class _Group(_PlainSwitches, TyperGroup):
    pass


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"calltape {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """The debugger for LLM tool-calling loops: record a loop, name its faults, replay them offline."""


def application(only: str | None = None) -> typer.Typer:
    """Builds the app with every command, or only the named one, which can then start without pandas or Streamlit."""
    app = typer.Typer(
        cls=_Group, callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    known = any(only in commands for commands in COMMANDS.values())
    for panel, commands in COMMANDS.items():
        for name in commands:
            if name == only or not known:
                module = importlib.import_module(f"calltape.cli.commands.{name}{'_' * (name in _RESERVED)}")
                command = module.command if name == "doctor" else _with_checked_settings(module.command)
                app.command(name, cls=_Command, rich_help_panel=panel, **getattr(module, "OPTIONS", {}))(command)
    return app


def _with_checked_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Makes a command refuse a misspelt setting. Its `--help` still works, and `doctor` lists the fault instead."""

    @functools.wraps(command)
    def checked(**options: object) -> None:
        from calltape.tracer import config

        config.check()
        try:
            command(**options)
        finally:
            gc.freeze()  # to collect the libraries at exit would take a tenth of a second

    return checked


def main() -> None:
    # A start makes mostly modules and classes, which stay. Looking for garbage among them would take a fifth of it.
    gc.disable()
    app = application(next(iter(sys.argv[1:]), None))
    gc.freeze()
    gc.set_threshold(50_000)  # for what a command imports as it goes
    gc.enable()
    try:
        app(prog_name="calltape")
    except CalltapeError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
