"""Reads Weka's ARFF, dense or sparse, with the decoder that scikit-learn has for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from shmtune.files.names import other_columns
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Block, Request, rows_only
from shmtune.files.streams import Stream, last_line_end, line_blocks, not_text

_BLOCK = 1 << 20  # bytes
_CELLS = 1 << 18  # in a block
_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""", re.IGNORECASE)


class _Lines:
    """Gives the decoder a file's lines, with the types that it lacks spelt as ones that it has."""

    def __init__(self, stream: Stream, options: FileOptions) -> None:
        self.stream, self._options = stream, options
        self.number, self.last = 0, ""
        self.is_date: list[bool] = []  # by attribute

    def __iter__(self) -> Iterator[str]:
        for _, block in line_blocks(self.stream, _BLOCK, self._options, last_line_end):
            for line in block.replace(b"\r\n", b"\n").splitlines():
                self.number, self.last = self.number + 1, line.decode().strip()
                yield self._declared(self.last) if self.last.startswith("@") else self.last

    def _declared(self, line: str) -> str:
        if not (match := _ATTRIBUTE.fullmatch(line)):
            return re.sub(r"(?i)^@relation\b.*", "@relation data", line)
        name, kind = match.groups()
        self.is_date.append(kind.lower().startswith("date"))
        # The decoder would cut the fraction off an "integer", which Weka reads as any number.
        kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", kind)
        return f"@attribute {name} {'string' if self.is_date[-1] else kind}"


@contextmanager
def _opened(path: str, options: FileOptions) -> Iterator[tuple[_Lines, dict[str, Any]]]:
    from shmtune.files.sklearn_private import DENSE_GEN, ArffDecoder, ArffException

    with Stream(path, options) as stream:
        lines = _Lines(stream, options)
        try:
            yield lines, ArffDecoder().decode(iter(lines), return_type=DENSE_GEN)
        except UnicodeDecodeError:
            raise not_text(path, options) from None
        except (ArffException, ValueError, LookupError, TypeError) as error:
            if repr(path) in str(error.args):
                raise
            cause = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
            raise ValueError(
                f"{path!r}, line {lines.number} is not valid ARFF ({cause}): {shown(lines.last)}. "
                "Fix or remove that line."
            ) from None


def columns_and_text(path: str, options: FileOptions) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return the attributes' names, and those that are declared nominal or string."""
    with _opened(path, options) as (lines, decoded):
        declared = zip(decoded["attributes"], lines.is_date, strict=True)
        text = [name for (name, kind), is_date in declared if kind != "NUMERIC" and not is_date]
    return tuple(name for name, _ in decoded["attributes"]), frozenset(text)


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield a shard's rows in blocks."""
    with _opened(path, request.options) as (lines, decoded):
        kinds, keys = dict(decoded["attributes"]), set(request.partitions.keys)
        if set(kinds) - keys != set(request.names) - keys:
            raise other_columns(path, kinds, request.names)
        while rows := list(islice(decoded["data"], 1 + _CELLS // len(kinds))):
            yield Block(lines.stream.position, partial(_table, kinds, wanted, rows))


def _table(kinds: Mapping[str, Any], wanted: Mapping[str, Any], rows: Sequence[Any]) -> Any:
    columns = {}
    for (name, kind), values in zip(kinds.items(), zip(*rows, strict=True), strict=True):
        if name in wanted:
            columns[name] = pa.array(values, pa.float64() if kind == "NUMERIC" else pa.string())
            if kind == "NUMERIC":
                with suppress(pa.ArrowInvalid):
                    columns[name] = columns[name].cast(pa.int64())
    return pa.table(columns) if columns else rows_only(len(rows))
