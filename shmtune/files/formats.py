"""Tells which format a file has, from how it begins and from its name."""

import os
import re
from collections.abc import Sequence

from shmtune.files.framing import begins_record
from shmtune.files.streams import Stream

FORMATS = ("csv", "tsv", "parquet", "svmlight", "npy", "tfrecord", "xlsx", "json", "arff")

_ENDINGS = {name: name for name in FORMATS} | {
    "tab": "tsv",
    "pq": "parquet",
    "svm": "svmlight",
    "libsvm": "svmlight",
    "tfrecords": "tfrecord",
    "recordio": "tfrecord",
    "jsonl": "json",
    "ndjson": "json",
    **dict.fromkeys(("xlsm", "xlsb", "xls", "ods"), "xlsx"),
}
_ENDING = re.compile(r"[.-]([a-z]+)(-\d+-of-\d+)?(\.(gz|bz2|xz|zst))?$")
_SVMLIGHT = re.compile(rb"^[-+.\deE,]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\deE]+(\s|$)", re.MULTILINE)
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("([^"\\\n]|\\.)*"\s*:|\})')
_ARFF = re.compile(rb"^(\xef\xbb\xbf)?\s*@relation\s", re.IGNORECASE | re.MULTILINE)
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FOREIGN = {
    b"MATLAB ": "a MATLAB file",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a SQLite database",
}


def format_by_name(path: str) -> str | None:
    """Return the format that a file's ending names, past any shard number or compression."""
    match = _ENDING.search(os.path.basename(path).lower())
    return _ENDINGS.get(match[1]) if match else None


def format_of(shards: Sequence[str]) -> str:
    """Return the format of the first shard that is not empty.

    A well-known format that cannot be loaded, such as HDF5, raises ValueError.
    """
    for path in shards:
        with Stream(path) as stream:
            if (head := stream.read(1 << 16)).strip():
                break
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if begins_record(head):
        return "tfrecord"
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise ValueError(
                f"{path!r} is {what}, which shmtune cannot read. "
                f"Save it as one of {', '.join(FORMATS)}."
            )
    if head.startswith(_WORKBOOK):
        return "xlsx"
    if _JSON.match(head):
        return "json"
    if (named := format_by_name(path)) and named != "xlsx":  # many an .xls is a TSV
        return named
    return "arff" if _ARFF.search(head) else "svmlight" if _SVMLIGHT.search(head[:4096]) else "csv"
