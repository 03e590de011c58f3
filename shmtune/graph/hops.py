"""Takes one step outwards from a list of nodes.

The list only grows, so local ids hold in every layer.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.graph import kernels
from shmtune.graph.graph import Graph, Ids, id_type

_STRIDE = 1 << 16  # edges handled at a time, so that their positions stay in cache


class Edges(NamedTuple):
    """Holds a block in CSR form, with no values if all of the graph's are the same."""

    indptr: Ids
    indices: Ids
    values: NDArray[Any] | None


class Hop:
    """Samples up to `fanout` edges of each node. It counts them before it stores any."""

    def __init__(self, graph: Graph, nodes: Ids, fanout: int) -> None:
        self._graph, self._nodes, self._fanout = graph, nodes, fanout
        self._starts = graph.indptr.take(nodes).astype(np.int64, copy=False)
        self._degrees = graph.indptr[1:].take(nodes) - self._starts
        self._indptr = np.zeros(len(nodes) + 1, np.int64)
        np.cumsum(np.minimum(self._degrees, fanout), out=self._indptr[1:])
        self.n_edges = int(self._indptr[-1])

    def take(self, key: int) -> tuple[Edges, Ids]:
        """The edges, and the nodes with those newly reached at their end."""
        numbering = _Numbering(self._graph, self._nodes, len(self._nodes) + self.n_edges)
        return self._edges(key, numbering), numbering.nodes

    def take_within(self, reached: Ids) -> Edges:
        """The edges of a full hop that is known to reach these nodes."""
        return self._edges(0, _Numbering(self._graph, reached, len(reached)))

    def _edges(self, key: int, numbering: "_Numbering") -> Edges:
        graph, indptr = self._graph, self._indptr
        indices = np.empty(self.n_edges, id_type(max(graph.n_nodes, self.n_edges)))
        values = np.empty(self.n_edges, graph.values.dtype) if graph.weighted else None
        cuts = np.searchsorted(indptr, np.arange(0, self.n_edges, _STRIDE)).tolist()
        for first, last in pairwise([*cuts, len(self._nodes)]):
            rows, edges = slice(first, last), slice(indptr[first], indptr[last])
            positions = np.empty(edges.stop - edges.start, np.int64)
            starts, degrees, ends = self._starts[rows], self._degrees[rows], indices[edges]
            kernels.draw_edges(graph.indices, starts, degrees, self._fanout, key, positions, ends)
            numbering.apply(ends)
            if values is not None:
                values[edges] = graph.values.take(positions)
        return Edges(indptr.astype(indices.dtype, copy=False), indices, values)


class _Numbering:
    """Gives local ids to at most `most` nodes, in memory that goes by `most`, not by the graph."""

    def __init__(self, graph: Graph, known: Ids, most: int) -> None:
        hashed = 1 << (2 * most).bit_length()
        # Indexing is the faster way, and worth a table that is somewhat larger.
        direct = graph.n_nodes <= 8 * hashed
        self._number = kernels.number_by_index if direct else kernels.number_by_hash
        self._table = np.zeros(graph.n_nodes if direct else hashed, known.dtype)
        self._nodes, self._count = np.empty(min(most, graph.n_nodes) + 1, known.dtype), 0
        self.apply(known.copy())

    def apply(self, edges: Ids) -> None:
        self._count = self._number(edges, self._nodes, self._count, self._table)

    @property
    def nodes(self) -> Ids:
        return self._nodes[: self._count]


def reach(graph: Graph, nodes: Ids, expanded: int, room: Ids) -> Ids:
    """Return `nodes`, then all their other neighbours in rising order. No edge is stored.

    The neighbours of the first `expanded` nodes are among `nodes` already. The result is the
    start of `room`, as `nodes` may be.
    """
    bits = np.zeros(-(-graph.n_nodes // 8), np.uint8)
    kernels.mark_new(graph.indptr, graph.indices, nodes, expanded, bits)
    reached = room[: len(nodes) + int(np.bitwise_count(bits).sum())]
    reached[: len(nodes)] = nodes
    kernels.list_marked(bits, reached[len(nodes) :])
    return reached
