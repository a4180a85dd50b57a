"""OTLP's binary encoding of spans.

An instrumentation may write hundreds of attributes, of which a few are read. On the wire a list of keys and values is
the same as a map, so they are parsed as one, and each becomes a Python value only when it is asked for.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from calltape.tracer.errors import InputError
from calltape.tracer.formats.spans.span import Span, moment
from calltape.tracer.model import Json


def _export_class() -> Any:
    """`TracesData`, which is an export request on the wire, with a map for each span's attributes."""
    pool, file = descriptor_pool.DescriptorPool(), trace_pb2.DESCRIPTOR
    for needed in file.dependencies:
        pool.AddSerializedFile(needed.serialized_pb)
    changed = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    span = next(message for message in changed.message_type if message.name == "Span")
    entry = span.nested_type.add()
    KeyValue.DESCRIPTOR.CopyToProto(entry)
    del entry.field[2:]
    entry.name, entry.options.map_entry = "AttributesEntry", True
    next(field for field in span.field if field.name == "attributes").type_name = f".{file.package}.Span.{entry.name}"
    pool.Add(changed)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{file.package}.TracesData"))


_EXPORT = _export_class()
_FEW = 20  # attributes; of so few nearly all are read


def spans_in(data: bytes) -> Iterator[Span]:
    """Raises InputError."""
    try:
        request = _EXPORT.FromString(data)
    except DecodeError as error:
        raise InputError(f"The body is not an OTLP export of spans: {error}") from error
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            recorder = scope.scope.name
            for span in scope.spans:
                yield Span(
                    _id(span.trace_id, 16),
                    _id(span.span_id, 8),
                    _id(span.parent_span_id, 8),
                    span.name,
                    moment(span.start_time_unix_nano),
                    moment(span.end_time_unix_nano),
                    _attributes(span.attributes),
                    [(event.name, _pairs(event.attributes)) for event in span.events],
                    span.status.message if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
                    span.kind,
                    recorder,
                    span.dropped_attributes_count > 0,
                )


def _id(data: bytes, size: int) -> str:
    return data.rjust(size, b"\0").hex() if any(data) and len(data) <= size else ""


def _attributes(values: Mapping[str, AnyValue]) -> Mapping[str, Json]:
    return _Attributes(values) if len(values) > _FEW else {key: _value(values[key]) for key in values}


class _Attributes(Mapping[str, Json]):
    def __init__(self, values: Mapping[str, AnyValue]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Json:
        if key not in self._values:  # protobuf would add it
            raise KeyError(key)
        return _value(self._values[key])

    def get(self, key: str, default: Json = None) -> Json:
        return _value(self._values[key]) if key in self._values else default

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _pairs(pairs: Iterable[KeyValue]) -> dict[str, Json]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Json:
    if text := value.string_value:
        return text
    match value.WhichOneof("value"):
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _pairs(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case kind:
            return kind and getattr(value, kind)
