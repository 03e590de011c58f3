"""Finds where a CSV's records and fields end, so that it can be cut into blocks for Arrow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shmtune.files.streams import last_line_end

_TAIL = 1 << 14  # bytes at the end of a block in which to look for a closing quote


class Row(NamedTuple):
    """Holds one record's unquoted cells, and the offsets at which it starts and ends."""

    start: int
    end: int
    cells: list[str]


@dataclass(frozen=True)
class Syntax:
    """Describes a CSV's delimiter and quoting, and finds the ends of records by them."""

    delimiter: str
    backslash: bool = False  # escapes a quote, as doubling it does
    padded: bool = False  # spaces may come before an opening quote

    @cached_property
    def _mark(self) -> bytes:
        return re.escape(self.delimiter.encode())

    @cached_property
    def _inside(self) -> bytes:
        return rb'(?:[^"\\]++|\\[\s\S]|"")*+' if self.backslash else rb'(?:[^"]++|"")*+'

    @cached_property
    def _bare(self) -> bytes:
        return rb"[^%b\r\n]*+" % self._mark

    @cached_property
    def _field(self) -> bytes:
        opening = b' *"' if self.padded else b'"'
        return b'(?:%b%b"|(?!%b))%b' % (opening, self._inside, opening, self._bare)

    def last_end(self, block: bytearray) -> int:
        """Where the last whole record ends, in a block that starts with a record."""
        if (quote := block.rfind(b'"')) < 0:
            return last_line_end(block)
        others = rb"(?:%b%b)*+[\r\n]" % (self._mark, self._field)
        records = b"(?:%b%b)*+" % (self._field, others)
        # A lone quote after a letter closes a field or is an inch mark. Either way no quote is
        # open behind it, which spares a scan of the whole block.
        closing = rb'[^%b\r\n" \\]"(?!")%b%b%b' % (self._mark, self._bare, others, records)
        stop = block.find(b"\n", quote) + 1 or len(block)  # no quote comes after this line
        match = re.compile(closing).search(block, max(0, stop - _TAIL), stop)
        match = match or re.compile(records).match(block, 0, stop)
        end = match.end() if match else 0
        return last_line_end(block) if end == stop else end

    def rows(self, block: bytearray) -> Iterator[Row]:
        """The records of a block, slowly: for its first rows, and for finding a faulty one."""
        field = re.compile(rb"(%b)(%b|\r\n?|\n)" % (self._field, self._mark))
        start, position, cells = 0, 0, []
        while match := field.match(block, position):
            cells.append(self._unquote(match[1]))
            position = match.end()
            if match[2] != self.delimiter.encode():
                yield Row(start, position, cells)
                start, cells = position, []

    def _unquote(self, field: bytes) -> str:
        text = field.decode().strip()
        if len(text) > 1 and text[0] == text[-1] == '"':
            text = text[1:-1].replace('""', '"')
            return (re.sub(r"\\(.)", r"\1", text) if self.backslash else text).strip()
        return text

    def unpadded(self, block: bytearray) -> bytes | bytearray:
        """Arrow takes a quote for text unless it comes first in its field."""
        if not self.padded:
            return block
        return re.sub(rb'(?<![^%b\r\n]) *("%b")' % (self._mark, self._inside), rb"\1", block)
