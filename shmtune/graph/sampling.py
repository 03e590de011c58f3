"""Samples the subgraph of one batch, as a worker does."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shmtune.graph.budget import ALL, Budget
from shmtune.graph.graph import Ids
from shmtune.graph.hops import Edges, Hop, reach


class Subgraph(NamedTuple):
    """Holds the nodes and edges that were sampled for one batch.

    Layer `i` leads from `nodes[:counts[i]]` to `nodes[:counts[i + 1]]`.
    """

    nodes: Ids
    counts: list[int]
    layers: list[Edges | None]  # None for a full fanout, whose edges the graph holds already
    nbytes: int


@dataclass(frozen=True, eq=False)
class Epoch:
    """Samples any batch of one epoch when it is called with the batch's number.

    All its randomness is in `order` and `keys`, so every process draws the same batch.
    """

    budget: Budget
    order: Ids
    keys: Ids  # one for each batch and layer

    def __call__(self, batch: int) -> Subgraph | MemoryError:
        try:
            return self._sample(batch)
        except MemoryError as error:
            # It is raised in its turn, after the batches before it. Its frames hold arrays.
            return error.with_traceback(None)

    def _sample(self, batch: int) -> Subgraph:
        budget, graph = self.budget, self.budget.graph
        nodes = self.order[batch * budget.batch_size : (batch + 1) * budget.batch_size]
        counts, expanded, blocks = [len(nodes)], 0, 0
        layers: list[Edges | None] = []
        # Only the pages that are written take memory.
        room = np.empty(graph.n_nodes if ALL in budget.fanouts else 0, nodes.dtype)
        for depth, fanout in enumerate(reversed(budget.fanouts)):
            so_far = f"by hop {depth + 1} of {len(budget.fanouts)}"
            if fanout == ALL:
                edges, nodes, expanded = None, reach(graph, nodes, expanded, room), len(nodes)
            else:
                hop = Hop(graph, nodes, min(fanout, graph.max_degree))
                blocks += budget.block_bytes(len(nodes), hop.n_edges)
                budget.check(blocks + budget.node_bytes(len(nodes)), batch, so_far)
                edges, nodes = hop.take(int(self.keys[batch, depth]))
            budget.check(blocks + budget.node_bytes(len(nodes)), batch, so_far)
            counts.insert(0, len(nodes))
            layers.insert(0, edges)
        if 2 * len(nodes) < len(room):  # a batch that is kept should not keep the room
            nodes = nodes.copy()
        return Subgraph(nodes, counts, layers, blocks + budget.node_bytes(len(nodes)))
