"""Defines `NeighborLoader`. An epoch is a lazy map of a sampler over the batches' numbers."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from shmtune.graph import arguments, sampling
from shmtune.graph.batch import Batch
from shmtune.graph.budget import Budget
from shmtune.graph.graph import Graph
from shmtune.memory import free_bytes, parse_bytes
from shmtune.workers.pool.mapper import Mapper, count_workers

_SCRATCH = 3  # making a batch takes about this many times its size, for a moment


class NeighborLoader:
    """Batches of nodes with their k-hop neighbourhoods, sampled by workers from one shared graph.

    Each loop over the loader is an epoch, with new samples. A batch has `output_nodes`,
    `input_nodes` (every node reached, the output nodes first) and `blocks`: one
    `scipy.sparse.csr_array` for each layer, the input layer first, whose row and column numbers
    are places in `input_nodes`. The block of a full fanout is built only when it is asked for.

    Parameters
    ----------
    adjacency : sparse matrix of shape (n_nodes, n_nodes)
        The entries stored in row `i`, zeros included, are the neighbours of node `i`. It is copied
        to shared memory once, unless it is a CSR matrix that is there already. That one must not
        change.
    nodes : array-like
        The distinct ids of the nodes to make batches of, or a boolean mask.
    fanouts : sequence of int
        How many neighbours each node gets in each layer, without replacement; -1 takes all. The
        input layer is first, as in DGL, so the last number applies to the output nodes.
    batch_size : int
        Output nodes in a batch.
    shuffle : bool, default=False
        Whether each epoch takes `nodes` in a new order.
    drop_last : bool, default=False
        Whether to leave out a last batch that is short.
    n_jobs : int or None, default=None
        The number of workers. None is one per usable core, and negative numbers count as in
        joblib. Where that comes to 1, the calling process samples each batch when it is wanted.
    random_state : int, numpy.random.Generator or None, default=None
        Loaders with the same seed give the same epochs, whatever their `n_jobs`.
    memory_limit : int, str or None, default=None
        Bytes, or a string such as "8GB", for the current batch and those prefetched. A batch that
        exceeds it alone raises MemoryError. None is a third of what is free as an epoch starts.

    Examples
    --------
    >>> from scipy.sparse import diags_array
    >>> from shmtune.graph import NeighborLoader
    >>> path = diags_array([1.0, 1.0], offsets=[-1, 1], shape=(9, 9))
    >>> for batch in NeighborLoader(path, [4], fanouts=[-1, -1], batch_size=1, n_jobs=1):
    ...     print(batch.output_nodes, batch.input_nodes, [block.shape for block in batch.blocks])
    [4] [4 3 5 2 6] [(3, 5), (1, 3)]
    """

    def __init__(
        self,
        adjacency: sparray | spmatrix,
        nodes: ArrayLike,
        *,
        fanouts: Sequence[int],
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.Generator | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        count_workers(n_jobs)
        self._n_jobs, self._shuffle, self._drop_last = n_jobs, shuffle, drop_last
        self._fanouts = arguments.check_fanouts(fanouts)
        self._batch_size = arguments.check_batch_size(batch_size)
        self._limit = None if memory_limit is None else parse_bytes(memory_limit)
        self._random = np.random.default_rng(random_state)
        self._graph = Graph.of(adjacency)
        self._nodes = arguments.check_nodes(nodes, self._graph.n_nodes)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        whole, rest = divmod(len(self._nodes), self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[Batch]:
        """Start an epoch. Its workers stop when it ends, or when the iterator is dropped."""
        order = self._random.permutation(self._nodes) if self._shuffle else self._nodes
        keys = self._random.integers(2**63, size=(len(self), len(self._fanouts)))
        limit = self._limit or free_bytes() // _SCRATCH
        budget = Budget(self._graph, self._fanouts, min(self._batch_size, len(order)), limit)
        return self._batches(sampling.Epoch(budget, order, keys))

    def _batches(self, epoch: sampling.Epoch) -> Generator[Batch, None, None]:
        mapper = Mapper(count_workers(self._n_jobs))
        ahead = epoch.budget.prefetch(mapper.size)
        with closing(mapper), closing(mapper.lazy_map(epoch, range(len(self)), ahead)) as samples:
            for number, sample in enumerate(samples):
                if isinstance(sample, MemoryError):
                    raise sample
                yield Batch(sample, number, epoch.budget)
