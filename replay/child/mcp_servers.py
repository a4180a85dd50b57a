"""Answers for the program's MCP servers from the tapes. Calls that the model asked for are runs, and are not here."""

import itertools
from collections.abc import Collection
from contextlib import suppress

from calltape.replay.child import return_values
from calltape.replay.json_diff import Ignore, first_difference
from calltape.replay.plan.placeholder_values import FIRST_NUMBER
from calltape.tracer.capture.mcp.server_log import CALL, LIST, Answer, is_general
from calltape.tracer.capture.mcp.server_tools import is_offered_as
from calltape.tracer.jsontext import as_dict, as_dicts, as_text
from calltape.tracer.model import Json, Recording
from calltape.tracer.serialize.injected import blanked


class McpServers:
    def __init__(self, tapes: list[Recording], ignore: Ignore) -> None:
        self._tapes, self._ignore = [tape.scope.mcp for tape in tapes], ignore
        self._names: dict[str, str] = {}  # by today's name of a server, the recorded one
        self._used: set[int] = set()

    def recorded_name(self, server: str) -> str | None:
        """Finds a server on the tapes. One whose address has changed takes the first of its kind that is not in use."""
        known = [as_text(answer.get("server")) for tape in self._tapes for answer in tape]
        free = (name for name in known if name not in self._names.values() and name[:4] == server[:4])
        if server not in self._names and (name := server if server in known else next(free, None)):
            self._names[server] = name
        return self._names.get(server)

    def _tools(self, server: str | None = None) -> list[dict[str, Json]]:
        listings = (each for tape in self._tapes for each in tape if each.get("method") == LIST)
        results = (each.get("result") for each in listings if server in (None, each.get("server")))
        return [tool for result in results for tool in as_dicts(as_dict(result).get("tools"))]

    def allowed_on(self, server: str, allowed: Collection[str]) -> str:
        """Names one of the server's tools that may really run, if there is one."""
        names = [as_text(tool.get("name")) for tool in self._tools(server)]
        return next((each for each in sorted(allowed) for name in names if is_offered_as(name, each)), "")

    def examples(self, offered: Collection[str]) -> dict[str, Json]:
        """Shows what each tool with an output schema gives, as `call_results.split` would keep it."""
        examples: dict[str, Json] = {}
        for tool in self._tools():
            with suppress(LookupError, TypeError, RecursionError):  # it has no schema, or one that is not understood
                value = return_values.fitting(tool["outputSchema"], itertools.count(FIRST_NUMBER))
                value = value["result"] if as_dict(value).keys() == {"result"} else value
                output = [*map(as_text, value)] if isinstance(value, list) else as_text(value)
                examples |= {name: output for name in offered if is_offered_as(tool["name"], name)}
        return examples

    def answer(self, asked: Answer, played: Collection[str]) -> Answer | None:
        """Gives a listing as it stood after the rounds that have been played, and other answers in their order."""
        by_tape = [[each for each in tape if self._fits(each, asked)] for tape in self._tapes]
        if is_general(asked["method"]):
            fitting = next(filter(None, by_tape), [])
            due = [each for each in fitting if not each.get("after") or each["after"] in played]
            return next(reversed(due), None) or next(iter(fitting), None)
        fitting = [each for tape in by_tape for each in tape]
        again = fitting[-1] if fitting and asked["method"] != CALL else None
        found = next((each for each in fitting if id(each) not in self._used), again)
        self._used.add(id(found))
        return found

    def _fits(self, recorded: Answer, asked: Answer) -> bool:
        if any(recorded.get(key) != asked[key] for key in ("server", "method")):
            return False
        old, new = recorded.get("params"), asked.get("params")
        return not first_difference(blanked(old, new), blanked(new, old), self._ignore)
