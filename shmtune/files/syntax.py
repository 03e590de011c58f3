"""Finds where a CSV's records and fields end, so that it can be cut into blocks for Arrow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shmtune.files.streams import last_line_end

_TAIL = 1 << 14  # bytes at the end of a block in which to look for a closing quote
_MARK = "\ufeff"  # of byte order; where files were joined, each part begins with one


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
    quoted: bool = True  # if not, a quote is a character like any other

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
    def _opening(self) -> bytes:
        return b' *"' if self.padded else b'"'

    @cached_property
    def _field(self) -> bytes:
        if not self.quoted:
            return self._bare
        return b'(?:%b%b"|(?!%b))%b' % (self._opening, self._inside, self._opening, self._bare)

    def _record(self, field: bytes) -> bytes:
        return rb"%b(?:%b%b)*+[\r\n]" % (field, self._mark, field)

    def last_end(self, block: bytearray) -> int:
        """Where the last whole record ends, in a block that starts with a record."""
        if not self.quoted or (quote := block.rfind(b'"')) < 0:
            return last_line_end(block)
        records = b"(?:%b)*+" % self._record(self._field)
        others = rb"(?:%b%b)*+[\r\n]" % (self._mark, self._field)
        # A lone quote after a letter closes a field or is an inch mark. Either way no quote is
        # open behind it, which spares a scan of the whole block.
        closing = rb'[^%b\r\n" \\]"(?!")%b%b%b' % (self._mark, self._bare, others, records)
        stop = block.find(b"\n", quote) + 1 or len(block)  # no quote comes after this line
        match = re.compile(closing).search(block, max(0, stop - _TAIL), stop)
        match = match or re.compile(records).match(block, 0, stop)
        end = match.end() if match else 0
        return last_line_end(block) if end == stop else end

    def rows(self, block: bytes | bytearray) -> Iterator[Row]:
        """The records of a block, slowly: for its first rows, and for finding a faulty one."""
        field = re.compile(rb"(%b)(%b|\r\n?|\n)" % (self._field, self._mark))
        unquoted = re.compile(rb'([^"\r\n]*+)(?:\r\n?|\n)')
        start, position, cells = 0, 0, list[str]()
        while True:
            if not cells and (match := unquoted.match(block, position)):
                line = match[1].decode().removeprefix(_MARK)
                cells = list(map(str.strip, line.split(self.delimiter)))
            elif match := field.match(block, position):
                cells.append(self._unquote(match[1]))
            else:
                return
            position = match.end()
            if block[position - 1] in b"\r\n":
                yield Row(start, position, cells)
                start, cells = position, []

    def spanning(self, block: bytes | bytearray) -> Iterator[tuple[int, bytes]]:
        """The offset and text of each record that has a line break between quotes."""
        inside = rb'(?:[^"\\\r\n]++|\\.|"")*+' if self.backslash else rb'(?:[^"\r\n]++|"")*+'
        one_line = self._record(self._field.replace(self._inside, inside))
        pattern = re.compile(
            rb'(?:[^"\r\n]*+[\r\n]|%b)*+(%b)' % (one_line, self._record(self._field))
        )
        position = 0
        while self.quoted and (match := pattern.match(block, position)):
            yield match.start(1), bytes(match[1])
            position = match.end()

    def well_quoted(self, block: bytes) -> int:
        """How many bytes are in records whose quotes enclose whole fields."""
        field = b'(?:%b%b" *|(?! *")%b)' % (self._opening, self._inside, self._bare)
        return sum(map(len, re.findall(rb"(?<![^\r\n])%b" % self._record(field), block)))

    def _unquote(self, field: bytes) -> str:
        text = field.decode().removeprefix(_MARK).strip()
        if self.quoted and len(text) > 1 and text[0] == text[-1] == '"':
            text = text[1:-1].replace('""', '"')
            return (re.sub(r"\\(.)", r"\1", text) if self.backslash else text).strip()
        return text

    def for_arrow(self, block: bytearray) -> tuple[bytes | bytearray, "Syntax"]:
        """The block as Arrow can parse it, and the syntax that it then has.

        Arrow takes a quote for text unless it comes first in its field.
        """
        if not self.padded:
            return block, self
        return re.sub(rb'(?<![^%b\r\n]) *("%b")' % (self._mark, self._inside), rb"\1", block), self


@dataclass(frozen=True)
class Aligned(Syntax):
    """Describes a table whose fields are divided by runs of spaces or tabs, one row to a line."""

    delimiter: str = " "
    gap: int = 1  # the fewest spaces between two fields; with 2, single ones are part of a field

    @cached_property
    def _token(self) -> re.Pattern[bytes]:
        space = b"" if self.gap == 1 else b" ?"  # that may come within a field
        quoted = rb'"%b"(?!%b\S)|' % (self._inside, space) if self.quoted else b""
        return re.compile(quoted + rb"\S++(?:%b\S++)*+" % space)

    def last_end(self, block: bytearray) -> int:
        return last_line_end(block)

    def rows(self, block: bytes | bytearray) -> Iterator[Row]:
        for line in re.finditer(rb"[^\r\n]*(?:\r\n?|\n)", block):
            yield Row(*line.span(), list(map(self._unquote, self._token.findall(line[0]))))

    def spanning(self, block: bytes | bytearray) -> Iterator[tuple[int, bytes]]:
        return iter(())

    def for_arrow(self, block: bytearray) -> tuple[bytes | bytearray, Syntax]:
        if self.gap == 1 and b'"' not in block:
            lines = [b"\x1f".join(line.split()) for line in bytes(block).splitlines()]
        else:
            lines = ["\x1f".join(row.cells).encode() for row in self.rows(block)]
        return b"\n".join(lines) + b"\n", Syntax("\x1f", quoted=False)
