"""Tells which format a file has, from how it begins and from its name."""

import os
import re
from collections.abc import Sequence

from shmtune.files.framing import begins_record
from shmtune.files.streams import Stream

FORMATS = ("csv", "tsv", "parquet", "svmlight", "npy", "tfrecord")

_ENDINGS = {name: name for name in FORMATS} | {
    "tab": "tsv",
    "pq": "parquet",
    "svm": "svmlight",
    "libsvm": "svmlight",
    "tfrecords": "tfrecord",
    "recordio": "tfrecord",
}
_ENDING = re.compile(r"[.-]([a-z]+)(-\d+-of-\d+)?(\.(gz|bz2|xz|zst))?$")
_SVMLIGHT = re.compile(rb"^[-+.\deE,]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\deE]+(\s|$)", re.MULTILINE)
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, a workbook or an .npz file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"MATLAB ": "a MATLAB file",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a SQLite database",
    b'{"': "JSON",
    b"[{": "JSON",
}


def format_by_name(path: str) -> str | None:
    """Return the format that a file's ending names, past any shard number or compression."""
    match = _ENDING.search(os.path.basename(path).lower())
    return _ENDINGS.get(match[1]) if match else None


def format_of(shards: Sequence[str]) -> str:
    """Return the format of the first shard that is not empty.

    A well-known format that cannot be loaded, such as a workbook, raises ValueError.
    """
    for path in shards:
        with Stream(path) as stream:
            if head := stream.read(4096):
                break
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if begins_record(head):
        return "tfrecord"
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise ValueError(f"{path!r} is {what}. Save it as one of {', '.join(FORMATS)}.")
    return format_by_name(path) or ("svmlight" if _SVMLIGHT.search(head) else "csv")
