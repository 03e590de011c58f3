"""Reads a shard's bytes, decompresses them, and cuts them into blocks of whole lines."""

import codecs
import io
from collections.abc import Callable, Iterator
from typing import Any, Self

from xopen import xopen

from shmtune.files import workbook
from shmtune.files.options import FileOptions
from shmtune.memory import format_bytes


class Stream:
    """Reads a file, and names it if it is damaged.

    With `options`, its text comes as UTF-8, and a workbook as the CSV of its sheet.
    """

    def __init__(self, path: str, options: FileOptions | None = None) -> None:
        self.path, self._options = path, options
        sheet = workbook.as_csv(path, options) if options and options.format == "xlsx" else None
        self._raw = open(path, "rb")  # noqa: SIM115
        self._plain: Any = xopen(self._raw, "rb", threads=0)
        self._source = self._plain
        if sheet is not None:
            self._source = io.BytesIO(sheet)
            self._raw.seek(0, io.SEEK_END)  # it has all been read
        elif options and not options.is_utf8:
            self._source = codecs.EncodedFile(self._plain, "utf-8", options.encoding)
        self._mark = codecs.BOM_UTF8 if options else b""  # to take off the first read

    @property
    def is_compressed(self) -> bool:
        return self._plain is not self._raw

    @property
    def position(self) -> int:
        """In the file as it is stored."""
        return self._raw.tell()

    def read(self, size: int = -1) -> bytes:
        mark, self._mark = self._mark, b""
        try:
            return self._source.read(size + len(mark)).removeprefix(mark)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has an error class of its own
            if isinstance(error, UnicodeError) and self._options:
                raise not_text(self.path, self._options) from None
            raise ValueError(
                f"{self.path!r} is damaged or cut short ({error}). Copy or download it again."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._plain.close()
        self._raw.close()


def line_blocks(
    stream: Stream, size: int, options: FileOptions, last_end: Callable[[bytearray], int]
) -> Iterator[tuple[int, bytearray]]:
    """Yield the offset and bytes of blocks of about `size` that end where `last_end` says."""
    limit, offset = options.record_bytes, 0
    block = bytearray()  # grown and cut in place, since each copy's pages would be faulted anew
    while True:
        n_carried = len(block)
        block += stream.read(max(size, n_carried))
        if not block:
            return
        if (nul := block.find(0, n_carried)) >= 0:
            raise _nul_byte(stream.path, options, offset + nul, block[:nul])
        if is_last := len(block) == n_carried:
            block += b"\n"
        end = last_end(block)
        overlong = _overlong(block, limit) if len(block) - end <= limit else end
        if overlong is not None:
            where = place(stream.path, options, offset + overlong)
            raise too_long(f"{where}: the record is over", limit, options)
        if is_last and end < len(block):
            where = place(stream.path, options, offset + end)
            raise ValueError(
                f"{where}: a quote opens and never closes. Is the file cut short? "
                f"If quotes are text, pass {options.spell('quotes', False)}."
            )
        rest = block[end:]
        del block[end:]
        if block:
            yield offset, block
        offset, block = offset + end, rest


def _nul_byte(path: str, options: FileOptions, offset: int, before: bytearray) -> ValueError:
    if not is_utf8(before.partition(b"\n")[0]) and len(before) == offset:
        return not_text(path, options)
    return ValueError(
        f"{place(path, options, offset)} holds a NUL byte, so it is not plain text. Remove it, "
        f"or if the file is UTF-16, pass {options.spell('encoding', 'utf-16-le')}."
    )


def is_utf8(text: bytes | bytearray) -> bool:
    """Tell whether the bytes are valid UTF-8."""
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_utf8_file(path: str) -> bool:
    """Tell whether a whole file is UTF-8 text, which UTF-16 with its NUL bytes is not."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    with Stream(path) as stream:
        try:
            while block := stream.read(1 << 20):
                if "\0" in decode(block):
                    return False
        except UnicodeDecodeError:
            return False
    return True


def _overlong(block: bytearray, limit: int) -> int | None:
    """Where the first line of over `limit` bytes starts."""
    start = 0
    while len(block) - start > limit:
        stop = start + limit + 1
        found = max(block.rfind(b"\n", start, stop), block.rfind(b"\r", start, stop))
        if found < 0:
            return start
        start = found + 1
    return None


def place(path: str, options: FileOptions, offset: int) -> str:
    """Return the file and line of an offset, for a message.

    It reads the file again, so that lines are counted only once something is wrong.
    """
    feeds = returns = 0
    with Stream(path, options) as stream:
        while offset > 0 and (block := stream.read(min(offset, 1 << 20))[:offset]):
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
            offset -= len(block)
    return f"{path!r}, line {1 + (feeds or returns)}"


def too_long(subject: str, size: int, options: FileOptions) -> ValueError:
    """Return the error for a line or record that exceeds `max_record_size`."""
    return ValueError(
        f"{subject} {format_bytes(size)} long, and {options.name('max_record_size')} is "
        f"{format_bytes(options.record_bytes)}. Raise that limit if your rows really are that long."
    )


def not_text(path: str, options: FileOptions) -> ValueError:
    """Return the error for a file that is not text in the given encoding."""
    return ValueError(
        f"{path!r} is not {options.encoding} text. Pass its encoding, such as "
        f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'utf-16')} for a "
        f"file from Excel. If it is not a text file, set {options.name('format')}."
    )


def last_line_end(block: bytearray) -> int:
    """Return the position after the block's last line ending, or 0 if it has none."""
    feed = block.rfind(b"\n")
    return 1 + max(feed, block.rfind(b"\r", feed + 1))
