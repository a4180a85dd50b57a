"""Reads the examples out of the manual, so that tests can run them."""

import re
import shlex

from tests.support import ROOT


def blocks(page, *languages):
    """The fenced blocks of a page, named from the repository's root or from docs/."""
    path = ROOT / page if (ROOT / page).exists() else ROOT / "docs" / page
    found = re.findall(r"^```(\w*)\n(.*?)^```$", path.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def examples(page):
    return blocks(page, "python")


def commands(page):
    """The arguments of each `calltape ...` line. In a console block, a command starts with `$ `."""
    lines = [line for text in blocks(page, "bash", "sh") for line in text.replace("\\\n", " ").splitlines()]
    lines += [
        line[2:]
        for text in blocks(page, "console")
        for line in text.replace("\\\n", " ").splitlines()
        if line[:2] == "$ "
    ]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("calltape ")]
