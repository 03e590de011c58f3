"""Reads JSON Lines, or a JSON list of records, a block at a time with Python's own decoder."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Block, Request, rows_only
from shmtune.files.streams import Stream, not_text, too_long

Record = dict[str, Any]

_BLOCK = 1 << 20  # bytes
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield a shard's records in blocks. An object `a` with a key `b` gives the column `a.b`."""
    with Stream(path, request.options) as stream:
        try:
            for records in _records(stream, request.options):
                yield Block(stream.position, partial(_table, path, request, wanted, records))
        except UnicodeDecodeError:
            raise not_text(path, request.options) from None
        except RecursionError:
            raise _no_records(f"{path!r} is nested too deeply to be a table") from None


def _records(stream: Stream, options: FileOptions) -> Iterator[list[Record]]:
    """The objects in a list or one after another, with no more than a block of text in memory."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    text, line, n_records, in_list, is_alone = "", 1, 0, False, False
    records: list[Record] = []
    while True:
        more = stream.read(max(_BLOCK, len(text)))
        text, at = text + decode(more, not more), 0
        while (at := _GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "[]"[in_list]:
                at, in_list = at + 1, not in_list
                continue
            where = partial(_place, stream.path, text, line)
            if text[at] != "{":
                raise _no_records(
                    f"{where(at)} has {shown(text[at : at + 20])} instead of a record"
                )
            try:
                record, end = _DECODER.raw_decode(text, at)
            except ValueError as error:
                found = getattr(error, "pos", at)
                is_cut = "Unterminated" in str(error) or len(text) - found < 16
                if not (more and is_cut):
                    cause = getattr(error, "msg", error)
                    raise ValueError(
                        f"{where(found)} is not valid JSON: {cause}. Fix or remove that record."
                    ) from None
                record, end = None, len(text)
            if end - at > options.record_bytes:
                raise too_long(f"{where(at)}: the record is over", options.record_bytes, options)
            if record is None:
                break
            is_alone = not (n_records or in_list) and _holds_a_table(record)
            at, n_records = end, n_records + 1
            records.append(_flat(record, stream.path))
        if not more and in_list:
            raise ValueError(
                f"{stream.path!r} is cut short: its list has no closing ]. Copy or export it again."
            )
        if not more and is_alone:
            raise _no_records(f"{stream.path!r} is one object with a whole table in it")
        if records and not is_alone:
            yield records
            records = []
        if not more:
            return
        text, line = text[at:], line + text.count("\n", 0, at)


def _place(path: str, text: str, first_line: int, at: int) -> str:
    return f"{path!r}, line {first_line + text.count(chr(10), 0, at)}"


def _holds_a_table(record: Record) -> bool:
    """As pandas writes a frame by default, or as a service wraps its answer."""
    lists = [value for value in record.values() if isinstance(value, list) and value]
    is_nested = all(isinstance(value, dict | list) for value in record.values())
    return (is_nested and bool(record)) or any(isinstance(each[0], dict | list) for each in lists)


def _no_records(found: str) -> ValueError:
    return ValueError(
        f"{found}. Write an object for each row, in a list or one to a line, "
        "as pandas does with to_json(orient='records')."
    )


def _flat(record: Record, path: str, prefix: str = "") -> Record:
    if not prefix and dict not in map(type, record.values()):
        return record
    flat: Record = {}
    for key, value in record.items():
        name = prefix + key
        cells = _flat(value, path, f"{name}.") if isinstance(value, dict) else {name: value}
        for twice in cells.keys() & flat.keys():
            raise ValueError(
                f"In {path!r}, a key with a dot and a nested key both give the column "
                f"{shown(twice)}. Rename one of them."
            )
        flat |= cells
    return flat


def _table(path: str, request: Request, wanted: Collection[str], records: Sequence[Record]) -> Any:
    """Nothing is `wanted` until the scan has found the names."""
    options, like, columns = request.options, request.like, {}
    for name in dict.fromkeys(key for record in records for key in record):
        is_needed = name not in options.drop and (like is None or name in like.kinds)
        try:
            name.encode()
            if name in wanted if wanted else is_needed:
                columns[name] = _column([record.get(name) for record in records])
            else:
                columns[name] = pa.nulls(len(records))
        except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
            raise ValueError(
                f"In {path!r}, the values of {shown(name)} are nested or mixed lists, or otherwise "
                f"unreadable. Leave it out with {options.spell('drop', [name])}."
            ) from None
    return pa.table(columns) if columns else rows_only(len(records))


def _column(values: list[Any]) -> Any:
    """Values of several types come as text, whose type is then settled as in a CSV."""
    kinds = set(map(type, values)) - {type(None)}
    if list in kinds:
        lists = [x if x is None or isinstance(x, list) else [x] for x in values]
        if {list, dict} & set(map(type, chain.from_iterable(filter(None, lists)))):
            raise TypeError("nested lists")  # Arrow would follow them until the stack overflows
        return pa.array(lists)
    if len(kinds) < 2 or kinds == {int, float}:
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):  # an integer that is too long
            pass
    return pa.array([x if x is None or isinstance(x, str) else json.dumps(x) for x in values])
