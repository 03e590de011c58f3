"""Prepares a command's table on partitions that stay on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from numpy.typing import NDArray

from shmtune.backends.dask import tables
from shmtune.backends.dask.loading import load_shards
from shmtune.backends.dask.partitions import PartitionedTable
from shmtune.cli.frames import Frames
from shmtune.cli.reading import progress_lines
from shmtune.files.loading import Loaded, make_request
from shmtune.files.options import FileOptions
from shmtune.files.request import Types

SAMPLE_ROWS = 200_000
SAMPLE_BYTES = 200 << 20


@dataclass(frozen=True)
class ClusterFrame:
    client: Any
    futures: list[Any]
    sizes: list[int]
    head: Any

    @property
    def columns(self) -> Any:
        return self.head.columns

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.head.shape[1]

    def mapped(self, change: Callable[[Any], Any]) -> "ClusterFrame":
        futures = [self.client.submit(change, part, pure=False) for part in self.futures]
        head = self.client.submit(tables.head_of, futures[0]).result()
        return ClusterFrame(self.client, futures, self.sizes, head)

    def __getitem__(self, kept: NDArray[np.bool_]) -> "ClusterFrame":
        masks = zip(self.futures, self._cut(kept), strict=True)
        filled = [(part, mask) for part, mask in masks if mask.any()]
        futures = [
            self.client.submit(partial(_masked, np.packbits(mask)), part, pure=False)
            for part, mask in filled
        ]
        return ClusterFrame(
            self.client, futures, [int(mask.sum()) for _, mask in filled], self.head
        )

    def gathered(self) -> Any:
        return tables.join(self.client.gather(self.futures))

    def collection(self) -> Any:
        return PartitionedTable(self.futures, self.sizes, self.head).collection()

    def _cut(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(values, list(accumulate(self.sizes))[:-1])


class Partitions(Frames):
    """Applies the steps of preparing a table to its partitions on a cluster.

    Only the target, single columns and samples of the rows come to this process.
    """

    def __init__(self, client: Any) -> None:
        self._client = client

    def read(self, paths: list[str], options: FileOptions, like: Types | None = None) -> Loaded:
        request = make_request(paths[0] if len(paths) == 1 else paths, options, like)
        X, y, types = load_shards(self._client, request, progress_lines())
        labels = y and tables.join(self._client.gather(y.parts))
        return Loaded(
            ClusterFrame(self._client, list(X.parts), list(X.sizes), X.head), labels, types
        )

    def changed(self, X: ClusterFrame, change: Callable[[Any], Any]) -> ClusterFrame:
        return X.mapped(change)

    def whole(self, X: ClusterFrame) -> Any:
        return X.gathered()

    def sample(self, X: ClusterFrame) -> Any:
        """Every so many rows, or all of a small table."""
        n_rows, nbytes = sum(X.sizes), sum(X.client.gather(X.client.map(sizeof, X.futures)))
        step = max(-(-n_rows // SAMPLE_ROWS), -(-nbytes // SAMPLE_BYTES))
        return X[np.arange(n_rows) % step == 0].gathered()

    def for_fit(self, X: ClusterFrame) -> Any:
        return X.collection()

    def reordered(self, X: ClusterFrame, order: NDArray[np.intp]) -> None:
        return None

    def stacked(self, first: ClusterFrame, second: ClusterFrame) -> ClusterFrame:
        futures, sizes = first.futures + second.futures, first.sizes + second.sizes
        return ClusterFrame(self._client, futures, sizes, second.head)


def _masked(packed: NDArray[np.uint8], part: Any) -> Any:
    return tables.rows_of(part, np.flatnonzero(np.unpackbits(packed)))
