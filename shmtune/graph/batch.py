"""Presents a sampled subgraph to the user as node ids and sparse blocks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shmtune.graph.budget import Budget
from shmtune.graph.hops import Edges, Hop
from shmtune.graph.sampling import Subgraph


class Batch:
    """Holds some nodes, and the part of the graph that a network needs to compute them.

    Attributes
    ----------
    output_nodes : ndarray of int64
        The batch's share of the loader's `nodes`.
    input_nodes : ndarray of int64
        Every node reached, once, with `output_nodes` first. A local id is a place in this array.
    blocks : sequence of scipy.sparse.csr_array
        One for each layer, the input layer first. Entry (i, j) is the adjacency's value for the
        edge from `input_nodes[i]` to its neighbour `input_nodes[j]`.
    """

    def __init__(self, sample: Subgraph, number: int, budget: Budget) -> None:
        self._sample = sample
        self.blocks: Sequence[csr_array] = _Blocks(sample, number, budget)

    # Copies, so that changing them cannot spoil a block that is yet to be built.
    @cached_property
    def input_nodes(self) -> NDArray[np.int64]:
        return self._sample.nodes.astype(np.int64)

    @cached_property
    def output_nodes(self) -> NDArray[np.int64]:
        return self._sample.nodes[: self._sample.counts[-1]].astype(np.int64)

    def __repr__(self) -> str:
        return f"<Batch of {' -> '.join(f'{count:,}' for count in self._sample.counts)} nodes>"


class _Blocks(Sequence[csr_array]):
    """Builds a block when it is first asked for, as that of a full fanout may rival the graph."""

    def __init__(self, sample: Subgraph, number: int, budget: Budget) -> None:
        self._sample, self._number, self._nbytes = sample, number, sample.nbytes
        # Only a full fanout needs the graph, which a pickle of the batch would hold too.
        self._budget = budget if None in sample.layers else None
        self._value = None if budget.graph.weighted else budget.graph.values
        self._built: dict[int, csr_array] = {}

    def __len__(self) -> int:
        return len(self._sample.layers)

    @overload
    def __getitem__(self, index: int) -> csr_array: ...

    @overload
    def __getitem__(self, index: slice) -> list[csr_array]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[layer] for layer in range(len(self))[index]]
        layer = range(len(self))[index]
        if layer not in self._built:
            self._built[layer] = self._build(layer)
        return self._built[layer]

    def __repr__(self) -> str:
        return f"<{len(self)} sparse blocks>"

    def _build(self, layer: int) -> csr_array:
        indptr, indices, values = self._sample.layers[layer] or self._all_edges(layer)
        if values is None:
            values = np.full(len(indices), self._value)
        n_sources, n_targets = self._sample.counts[layer : layer + 2]
        return csr_array((values, indices, indptr), shape=(n_targets, n_sources))

    def _all_edges(self, layer: int) -> Edges:
        budget, nodes = self._budget, self._sample.nodes
        assert budget is not None
        n_sources, n_targets = self._sample.counts[layer : layer + 2]
        hop = Hop(budget.graph, nodes[:n_targets], budget.graph.max_degree)
        nbytes = self._nbytes + budget.block_bytes(n_targets, hop.n_edges)
        budget.check(nbytes, self._number, f"with the {hop.n_edges:,} edges of blocks[{layer}]")
        edges = hop.take_within(nodes[:n_sources])
        self._nbytes = nbytes
        return edges
