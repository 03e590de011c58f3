"""Describes where the binned rows of one fold lie in one buffer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE = 16  # columns whose training codes lie side by side
CACHED_CELLS = 2**22
BLOCK_CELLS = 2**22

COLUMN = np.dtype(
    [
        ("start", np.int64),  # in bytes, of the first training row's code
        ("n_bins", np.int64),
        ("has_missing", np.int64),  # 1 if a training row is missing, else 0
        ("categorical", np.int64),
        ("common", np.int64),  # the most frequent training code
        ("n_uncommon", np.int64),  # training rows with any other
    ]
)

# A held-out row's code is one of these, or its bin plus FIRST_BIN, or one more if above all bins.
MISSING, BELOW, FIRST_BIN = range(3)
PACKED_BITS = 9  # hold those codes for 256 bins, and always lie within two bytes


@dataclass(frozen=True)
class BinsShape:
    """Holds the sizes of a fold's bins, from which their whole layout follows."""

    n_train: int
    n_held: int  # rows that only follow the splits
    n_columns: int
    code_bytes: int  # 256 bins and a missing value do not fit in one

    @property
    def tile(self) -> int:
        """Tiles save cache misses in deep nodes. A small table reads best by column."""
        small = self.n_columns < 2 * TILE or self.n_train * self.n_columns <= CACHED_CELLS
        return 1 if small else TILE

    @property
    def held_bits(self) -> int:
        """Of a held-out code. Packing saves memory, and in a small table it would cost time."""
        return PACKED_BITS if self.tile > 1 and self.code_bytes == 1 else 16

    @property
    def held_bytes(self) -> int:
        """Of one column's held-out codes."""
        return -(-self.n_held * self.held_bits // 8)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Bytes of the column records, the training codes and the held-out codes."""
        padded = -(-self.n_columns // self.tile) * self.tile
        train = padded * self.n_train * self.code_bytes + 1  # codes are loaded two bytes at a time
        sizes = self.n_columns * COLUMN.itemsize, train, self.n_columns * self.held_bytes
        first, second, third = (-(-size // 64) * 64 for size in sizes)
        return first, second, third

    @property
    def nbytes(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True)
class Bins:
    """Gives views of a buffer of binned rows, which may be shared between processes.

    A training row's code is 0 if its value is missing, and else its bin plus `has_missing`.
    """

    shape: BinsShape
    buffer: NDArray[np.uint8]

    @classmethod
    def private(cls, shape: BinsShape) -> "Bins":
        return cls(shape, np.zeros(shape.nbytes, np.uint8))

    @property
    def columns(self) -> NDArray[Any]:
        return self.buffer[: self.shape.n_columns * COLUMN.itemsize].view(COLUMN)

    @property
    def train(self) -> NDArray[np.uint8]:
        """The bytes of [tile][row][column in the tile]."""
        before, size, _ = self.shape.sizes
        return self.buffer[before : before + size]

    @property
    def held(self) -> NDArray[np.uint8]:
        """The bytes of [column][row], with `held_bits` to a code, lowest bit first."""
        return self.buffer[sum(self.shape.sizes[:2]) :]


def block_width(n_rows: int) -> int:
    """Return how many columns are read and binned together."""
    return min(max(BLOCK_CELLS // n_rows, 1), 2 * TILE)
