"""Tells a user of calltape-slim what to install for the parts whose libraries it leaves out."""

from importlib.util import find_spec
from pathlib import Path

from calltape.version import __version__

# The application may have brought some of these itself, and a part works wherever all of its own are there.
_LIBRARIES = {
    "calltape ui": ("streamlit", "htpy", "pandas", "starlette", "uvicorn"),
    "calltape serve": ("starlette", "uvicorn", "htpy"),
    "calltape.frames": ("pandas",),
}


def lacking(part: str) -> str:
    """Says in one line what to install for a part of calltape, or nothing if it can run."""
    missing = next((name for name in _LIBRARIES[part] if not find_spec(name)), None)
    if not missing:
        return ""
    return (
        f"`{part}` needs {missing}, which calltape-slim leaves out. "
        "Install the full package from a clone of its repository: pip install PATH/TO/calltape"
    )


def installed() -> str:
    """Names the package whose code is running, and the parts that cannot run here."""
    name = "calltape-slim" if Path(__file__).parents[1].name == "calltape_slim" else "calltape"
    absent = ", ".join(f"`{part}`" for part in _LIBRARIES if lacking(part))
    return f"{name} {__version__}" + (f", without the libraries for {absent}" if absent else "")
