"""Says why `calltape run` recorded nothing, from the signs that the program left."""

from collections.abc import Iterable, Iterator

from calltape.tracer.capture.http import sightings
from calltape.tracer.jsontext import as_list, as_text
from calltape.tracer.model import Json
from calltape.tracer.providers import PROVIDERS

_LISTED = 3  # paths
_SEEN = "httpx, requests, aiohttp or botocore"
_UNSEEN = (
    (sightings.OVER_GRPC, "It calls its models over gRPC, which is not recorded. Use the vendor's HTTP API."),
    (sightings.IN_PROCESS, "A model that runs inside the program sends no request. Serve it over HTTP to record it."),
    (sightings.IN_ANOTHER_PROGRAM, "Its model calls are made by another program, which is not recorded."),
)
_MODEL_PATHS = tuple(path for provider in PROVIDERS.values() for path in provider.PATHS)


def reasons(signs: Iterable[Json]) -> Iterator[str]:
    """Gives a sentence or two for each cause. A program that shows no sign of using a model gets none."""
    found: dict[str, list[str]] = {"import": [], "model": [], "post": [], "urllib": []}
    for kind, what in dict.fromkeys(tuple(map(as_text, sign)) for sign in map(as_list, signs) if len(sign) == 2):
        found[kind].append(what)
    if found["model"]:
        yield "The program called a model, but the setting `sample` left its conversations out."
        return
    imported, passed_on = found["import"], found["post"]
    unseen = [path for path in found["urllib"] if path not in passed_on]  # requests and botocore are built on it
    for names, why in _UNSEEN:
        if used := [name for name in names if name in imported]:
            yield f"The program imported {_packages(used)}. {why}"
    if used := [name for name in sightings.OVER_HTTP if name in imported]:
        made_none = "" if passed_on else ", but sent no model request through " + _SEEN
        yield f"The program imported {_packages(used)}{made_none}."
        if channels := dict.fromkeys(channel for name, channel in sightings.CHANNELS.items() if name in imported):
            yield f"It also imported a library for {' and '.join(channels)}. Calls made that way are not recorded."
    if to_a_model := [path for path in unseen if path.rstrip("/").endswith(_MODEL_PATHS)] or (not used and unseen):
        yield f"It posted to {_paths(to_a_model)} through urllib or http.client. Only calls through {_SEEN} are seen."
    if passed_on:
        yield f"It posted to {_paths(passed_on)}, but the path or the body is not that of a known model API."


def _packages(modules: list[str]) -> str:
    return ", ".join(name.partition(".inference")[0] for name in modules)


def _paths(paths: list[str]) -> str:
    return ", ".join(paths[:_LISTED]) + (f" and {len(paths) - _LISTED} more" if len(paths) > _LISTED else "")
