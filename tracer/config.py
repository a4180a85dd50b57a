"""Finds `[tool.calltape]` in the nearest pyproject.toml. Each part of calltape checks its own table in it."""

import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from calltape.tracer.errors import InputError
from calltape.tracer.model import Json

Table = TypeVar("Table")


def project_file() -> Path | None:
    """The pyproject.toml of the working folder, or of the nearest folder above it."""
    here = Path.cwd()
    return next((path for folder in (here, *here.parents) if (path := folder / "pyproject.toml").is_file()), None)


def settings() -> dict[str, Json]:
    if not (path := project_file()):
        return {}
    try:
        return dict(tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("calltape", {}))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def table(name: str, shape: type[Table]) -> Table:
    """`[tool.calltape.NAME]`, checked against a msgspec.Struct whose fields all have defaults."""
    try:
        return msgspec.convert(settings().get(name, {}), shape)
    except msgspec.ValidationError as error:
        raise InputError(f"{project_file()}: [tool.calltape.{name}]: {error}") from error
