"""Works out a batch's memory, how many batches may wait, and what to change if none fits."""

from bisect import bisect_right
from dataclasses import dataclass

from shmtune.graph.graph import Graph, id_type
from shmtune.memory import format_bytes

ALL = -1  # the fanout that takes every neighbour


@dataclass(frozen=True, eq=False)
class Budget:
    """Keeps a loader's batches within its memory limit, and suggests fanouts that would fit."""

    graph: Graph
    fanouts: tuple[int, ...]
    batch_size: int
    limit: int

    def node_bytes(self, n_nodes: int) -> int:
        """The batch's own list, and the user's in int64."""
        return n_nodes * (id_type(self.graph.n_nodes).itemsize + 8)

    def block_bytes(self, n_rows: int, n_edges: int) -> int:
        index = id_type(max(self.graph.n_nodes, n_edges)).itemsize
        return (n_rows + 1 + n_edges) * index + n_edges * self.graph.values.itemsize

    def worst_case(self, fanouts: tuple[int, ...], batch_size: int) -> int:
        """Bytes that no batch exceeds, until the blocks of full fanouts are asked for."""
        graph, n_nodes, blocks = self.graph, batch_size, 0
        for fanout in reversed(fanouts):
            each = graph.max_degree if fanout == ALL else min(fanout, graph.max_degree)
            n_edges = min(n_nodes * each, len(graph.indices))
            blocks += 0 if fanout == ALL else self.block_bytes(n_nodes, n_edges)
            n_nodes = min(n_nodes + n_edges, graph.n_nodes)
        return blocks + self.node_bytes(n_nodes)

    def prefetch(self, n_workers: int) -> int:
        """How many batches may be under way or waiting, beside the one that the user holds."""
        room = self.limit // max(1, self.worst_case(self.fanouts, self.batch_size))
        return max(1, min(n_workers + 2, room - 1))

    def check(self, nbytes: int, batch: int, detail: str) -> None:
        if nbytes > self.limit:
            raise MemoryError(
                f"Batch {batch} takes {format_bytes(nbytes)} {detail}, more than the memory_limit "
                f"of {format_bytes(self.limit)}. {self._advice()}"
            )

    def _advice(self) -> str:
        size = self.batch_size
        while size and self.worst_case(self._capped(1), size) > self.limit:
            size //= 2
        if not size:
            return "Not even one node with fanouts of 1 is sure to fit. Raise the limit."
        caps = range(1, max(1, self.graph.max_degree) + 1)
        cap = bisect_right(caps, self.limit, key=lambda k: self.worst_case(self._capped(k), size))
        smaller = f" with batch_size={size}" if size < self.batch_size else ""
        return f"Raise the limit, or use fanouts={list(self._capped(cap))}{smaller}, which fit."

    def _capped(self, cap: int) -> tuple[int, ...]:
        return tuple(cap if fanout == ALL else min(fanout, cap) for fanout in self.fanouts)
