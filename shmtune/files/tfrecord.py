"""Reads TFRecord files of tf.Example with protobuf alone."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from shmtune.files.framing import records
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Block, Request, rows_only
from shmtune.files.streams import Stream

_BLOCK = 2 << 20  # bytes
_TYPES = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


@cache
def example_class() -> Any:
    """tf.Example, declared in a pool of its own so that it cannot clash with TensorFlow's."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    scalars = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (kind, scalar) in enumerate(zip(_TYPES, scalars, strict=True), start=1):
        values = file.message_type.add(name=kind.title())
        values.field.add(name="value", number=1, label=many, type=scalar)
        feature.field.add(name=kind, number=number, label=one, type_name=values.name, oneof_index=0)
    # On the wire a map is a list of entries, and a list is quicker to walk.
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, label=one, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, label=one, type_name="Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, label=many, type_name="Entry")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, label=one, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield a shard's records in blocks of about two megabytes.

    Every feature comes as a column of lists, or of nulls if no record of the block sets it.
    """
    held: list[bytes] = []
    first, size = 1, 0
    decode = partial(_decode, path, request.options, wanted)
    with Stream(path) as stream:
        for record in records(stream, request.options):
            held.append(record)
            if (size := size + len(record) + 16) >= _BLOCK:
                yield Block(stream.position, partial(decode, first, held))
                held, first, size = [], first + len(held), 0
        if held:
            yield Block(stream.position, partial(decode, first, held))


def _decode(
    path: str, options: FileOptions, wanted: Collection[str], first: int, held: Sequence[bytes]
) -> Any:
    """Nothing is `wanted` until the scan has found the names."""
    parse = example_class().FromString
    features: dict[str, dict[int, Any]] = {}
    for row, record in enumerate(held):
        try:
            entries = parse(record).features.feature
        except DecodeError:
            raise ValueError(
                f"{path!r}, record {first + row} is not a tf.Example. "
                "Write each row as a tf.train.Example, or use Parquet."
            ) from None
        for entry in entries:
            features.setdefault(entry.key, {})[row] = entry.value
    columns = {}
    for name, found in features.items():
        is_needed = name in wanted if wanted else name not in options.drop
        columns[name] = _column(found if is_needed else {}, len(held))
        if columns[name] is None:
            raise ValueError(
                f"In {path!r}, the feature {shown(name)} holds both text and numbers. "
                f"Leave it out with {options.spell('drop', [name])}."
            )
    return pa.table(columns) if columns else rows_only(len(held))


def _column(features: Mapping[int, Any], n_rows: int) -> Any:
    """None for a mix of text and numbers."""
    lengths, values, kinds = [0] * (n_rows + 1), [], set()
    for row, feature in features.items():
        if (kind := feature.WhichOneof("kind")) and (listed := getattr(feature, kind).value[:]):
            lengths[row + 1] = len(listed)
            values += listed
            kinds.add(kind)
    if not kinds:
        return pa.nulls(n_rows)
    if len(kinds) > 1 and "bytes_list" in kinds:
        return None
    flat = pa.array(values, _TYPES[kinds.pop()]) if len(kinds) == 1 else np.array(values, float)
    return pa.LargeListArray.from_arrays(np.cumsum(lengths), flat)
