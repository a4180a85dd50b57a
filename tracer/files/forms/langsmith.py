"""LangSmith's runs, one by one or as a tree, and the examples of its datasets."""

from collections.abc import Iterator

from calltape.tracer.files.forms.base import Container, Generation, Object
from calltape.tracer.jsontext import as_count, as_dict, as_dicts, as_text
from calltape.tracer.model import Json, Usage


def _owns(fields: Object) -> bool:
    is_run = "run_type" in fields and "inputs" in fields
    is_example = isinstance(fields.get("inputs"), dict) and "outputs" in fields and "attributes" not in fields
    return is_run or is_example or bool(_listed(fields))


def _listed(fields: Object) -> list[Object]:
    return [run for run in as_dicts(fields.get("runs") or fields.get("child_runs")) if "run_type" in run]


def _unpack(run: Object, trace: str = "") -> Iterator[Generation]:
    is_root = not (trace or run.get("parent_run_id"))
    trace = as_text(run.get("trace_id") or trace or run.get("parent_run_id") or run.get("id"))
    if run.get("run_type") == "llm" or (is_root and "inputs" in run):
        yield _generation(run, trace)
    for child in _listed(run):
        yield from _unpack(child, trace)


def _generation(run: Object, trace: str) -> Generation:
    inputs, extra = as_dict(run.get("inputs")), as_dict(run.get("extra"))
    settings = as_dict(extra.get("invocation_params"))
    model = settings.get("model") or settings.get("model_name") or as_dict(extra.get("metadata")).get("ls_model_name")
    return Generation(
        trace,
        as_text(run.get("id")),
        inputs,
        _output(run.get("outputs")),
        as_text(run.get("parent_run_id")),
        as_text(run.get("start_time")),
        settings | {"model": model},
        Usage(as_count(run.get("prompt_tokens")), as_count(run.get("completion_tokens"))),
        as_text(run.get("error")),
        is_summary=run.get("run_type") != "llm",
    )


def _output(outputs: Json) -> Json:
    fields = as_dict(outputs)
    if "generations" not in fields:
        return next((fields[key] for key in ("output", "message") if fields.keys() == {key}), outputs or None)
    first = fields["generations"]
    while isinstance(first, list):
        first = next(iter(first), None)
    first = as_dict(as_dict(first).get("kwargs") or first)
    return first.get("message") or first.get("text")


CONTAINER = Container(_owns, _unpack)
