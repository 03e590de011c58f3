"""Keeps a tree's leaves in order: the highest `bound` first, and then the lowest `rank`."""

import numpy as np

from shmtune.booster.leafwise.state import Grower
from shmtune.booster.state import Record
from shmtune.compiled.jit import inlined


@inlined
def place(fit: Record, grower: Grower, at: int) -> None:
    """Put a node where its bound and rank now belong. A bound of minus infinity takes it out."""
    nodes, winners = grower.nodes, grower.winners
    seat = np.uint64(len(winners) // 2 + at)
    winner, bound, rank = at, nodes[at].bound, nodes[at].rank
    if not bound > -np.inf:
        winner, bound = -1, -np.inf
    winners[seat] = winner
    while seat > 1:
        other = winners[seat ^ np.uint64(1)]
        if other >= 0:
            rival = nodes[np.uint64(other)]
            if rival.bound > bound or (rival.bound == bound and rival.rank < rank):
                winner, bound, rank = other, rival.bound, rival.rank
        seat >>= np.uint64(1)
        winners[seat] = winner


@inlined
def first(grower: Grower) -> int:
    """Return the leading node, or -1 if there is none."""
    return int(np.int64(grower.winners[1]))
