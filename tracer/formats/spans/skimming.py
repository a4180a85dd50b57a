"""Reads an OTLP JSON export in the standard spelling, and parses no attribute that is repeated or never asked for.

It gives just what `otlp.from_json` would. Any other spelling, and anything malformed, is left to that.
"""

from collections.abc import Mapping

import msgspec

from calltape.tracer.formats.jsontext import as_dict, as_text
from calltape.tracer.formats.spans import otlp
from calltape.tracer.formats.spans.span import FEW_ATTRIBUTES, LazyAttributes, Span, hex_id, moment
from calltape.tracer.model import Json


class _Standard(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """Decoding stops at the first member that is not named here."""


class _Pair(_Standard):
    key: str
    value: msgspec.Raw


class _Span(_Standard):
    trace_id: Json = None
    span_id: Json = None
    parent_span_id: Json = None
    trace_state: Json = None
    flags: Json = None
    name: Json = None
    kind: Json = None
    start_time_unix_nano: Json = None
    end_time_unix_nano: Json = None
    attributes: list[_Pair] = []
    dropped_attributes_count: Json = None
    events: Json = None
    dropped_events_count: Json = None
    links: Json = None
    dropped_links_count: Json = None
    status: Json = None


class _Scope(_Standard):
    scope: Json = None
    spans: list[_Span] = []
    schema_url: Json = None


class _Resource(_Standard):
    resource: Json = None
    scope_spans: list[_Scope] = []
    schema_url: Json = None


class _Export(_Standard):
    resource_spans: list[_Resource]


class Skimmed(list[Span]):
    """Told from a JSON array by its type."""


_EXPORT = msgspec.json.Decoder(_Export)


def skim(text: str) -> Skimmed | None:
    """None for any other text."""
    spans, latest = Skimmed(), dict[str, tuple[msgspec.Raw, Json]]()
    try:
        for resource in _EXPORT.decode(text).resource_spans:
            for scope in resource.scope_spans:
                recorder = as_text(as_dict(scope.scope).get("name"))
                for each in scope.spans:
                    spans.append(_span(each, _attributes(each.attributes, latest), recorder))
    except (ValueError, RecursionError):
        return None
    return spans


def _span(each: _Span, attributes: Mapping[str, Json], recorder: str) -> Span:
    return Span(
        hex_id(each.trace_id, 32),
        hex_id(each.span_id, 16),
        hex_id(each.parent_span_id, 16),
        as_text(each.name),
        moment(each.start_time_unix_nano),
        moment(each.end_time_unix_nano),
        attributes,
        otlp.events_of(each.events) if each.events else [],
        otlp.error_of(as_dict(each.status)) if each.status else None,
        otlp.kind_of(each.kind),
        recorder,
        otlp.is_some(each.dropped_attributes_count),
    )


def _attributes(pairs: list[_Pair], latest: dict[str, tuple[msgspec.Raw, Json]]) -> Mapping[str, Json]:
    if len(pairs) > FEW_ATTRIBUTES:
        return LazyAttributes({pair.key: pair.value for pair in pairs}, _value_or_text)
    values = {}
    for pair in pairs:
        if not (known := latest.get(pair.key)) or known[0] != pair.value:
            known = latest[pair.key] = pair.value, _value(pair.value)
        values[pair.key] = known[1]
    return values


def _value(raw: msgspec.Raw) -> Json:
    return otlp.value_of(msgspec.json.decode(raw))


def _value_or_text(raw: msgspec.Raw) -> Json:
    try:
        return _value(raw)
    except (ValueError, RecursionError):  # such as a number of 5,000 digits; it is too late to refuse the line
        return str(raw, "utf-8")
