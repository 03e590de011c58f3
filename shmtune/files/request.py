"""Defines the picklable values that the steps of loading pass to each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from shmtune.files.block_cache import BlockCache
from shmtune.files.options import FileOptions
from shmtune.files.partitions import Partitions
from shmtune.files.syntax import Syntax

Kind = Literal["number", "boolean", "date", "text"]


@dataclass(frozen=True)
class Types:
    """Records what a second file must share with the first to serve the same model.

    Saved models store its fields by name.
    """

    family: Literal["table", "sparse", "array"]
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # of the columns kept, in order
    target: Any = None  # a table's name, an array's position
    names: tuple[str, ...] = ()  # every column of the file, for a second file with no header
    widths: Mapping[str, int] = field(default_factory=dict)  # of columns that hold lists
    date_orders: Mapping[str, str] = field(default_factory=dict)
    verbatim: frozenset[str] = frozenset()
    header: bool = True
    n_features: int = 0
    first_index: int = 0  # of an svmlight file


@dataclass(frozen=True)
class Layout:
    """Describes how the first shard of a CSV or a sheet is laid out. The others must agree."""

    syntax: Syntax
    header: bool
    title: bytes  # what comes above the table
    names: tuple[str, ...]
    guesses: Mapping[str, str]  # "int64" or "float64", for columns that begin with such numbers
    row_names: bool = False  # the header has no cell for the first field
    unused: int = 0  # columns at the right that begin empty and have no name


class IndexLevel(NamedTuple):
    """Names one level of a Parquet file's pandas index."""

    field: str  # under which the file has it
    name: Any  # in the frame


@dataclass(frozen=True)
class Request:
    """Says which shards and columns to load, and how. Each step of loading is given one."""

    shards: tuple[str, ...]
    format: str
    options: FileOptions
    like: Types | None = None
    layout: Layout | None = None
    names: tuple[str, ...] = ()  # of the first shard; none if only a scan can find them
    columns: tuple[str, ...] = ()  # those to read
    index: tuple[IndexLevel, ...] = ()  # of the first shard; they are not among `names`
    as_text: frozenset[str] = frozenset()  # columns whose cells are never parsed
    verbatim: frozenset[str] = frozenset()  # of those, the ones in which NA is a word
    threads: int = 1  # for the blocks of one shard
    cache: BlockCache | None = None  # only where one process takes all the steps
    partitions: Partitions = field(default_factory=Partitions)

    @property
    def parses_text(self) -> bool:
        """Whether text may spell numbers and dates, as the format has no types or too few."""
        return self.format not in ("parquet", "tfrecord")

    @property
    def fields(self) -> list[str]:
        """The index's levels, by the names under which they can be asked for as columns."""
        return [level.field for level in self.index]

    @property
    def kept_index(self) -> list[IndexLevel]:
        """The levels that stay the frame's index, as they are neither dropped nor columns."""
        taken = {*self.columns, *self.options.drop}
        kept = [level for level in self.index if level.field not in taken]
        return kept if any(level.name is not None for level in kept) else []


class Block(NamedTuple):
    """Stands for some rows of a table. Blocks are cut in order, and decoded on any thread."""

    position: int  # bytes of the shard read so far
    decode: Callable[[], Any]  # gives an Arrow table
    notes: tuple[str, ...] = ()  # for the user; the table's metadata may hold more


def rows_only(n_rows: int) -> Any:
    """Return an Arrow table with that many rows and no columns."""
    return pa.table({"": pa.nulls(n_rows)}).remove_column(0)
