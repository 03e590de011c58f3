"""Reads TFRecord's frames: a length, its checksum, that many bytes, and their checksum."""

import struct
from collections.abc import Iterator
from itertools import count

from google_crc32c import value as crc32c

from shmtune.files.options import FileOptions
from shmtune.files.streams import Stream, too_long

_HEADER = struct.Struct("<QI")


def checksum(data: bytes) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def begins_record(head: bytes) -> bool:
    """Tell whether the bytes begin with a length and its right checksum."""
    return len(head) >= _HEADER.size and checksum(head[:8]) == _HEADER.unpack_from(head)[1]


def records(stream: Stream, options: FileOptions) -> Iterator[bytes]:
    """Yield each record's bytes, and raise ValueError at one that is damaged or too long."""
    limit = options.record_bytes
    for number in count(1):
        if not (header := stream.read(_HEADER.size)):
            return
        if len(header) < _HEADER.size:
            raise _damaged(stream, number, "is cut short")
        if not begins_record(header):
            raise _damaged(stream, number, "has a bad checksum on its length")
        length = _HEADER.unpack(header)[0]
        if length > limit:
            raise too_long(f"{stream.path!r}, record {number} is", length, options)
        record, stored = stream.read(length), stream.read(4)
        if len(stored) < 4:
            raise _damaged(stream, number, "is cut short")
        if checksum(record) != int.from_bytes(stored, "little"):
            raise _damaged(stream, number, "has a bad checksum")
        yield record


def _damaged(stream: Stream, number: int, fault: str) -> ValueError:
    return ValueError(
        f"{stream.path!r}, record {number} {fault}. The file is damaged, or is not a TFRecord. "
        "Copy or export it again."
    )
