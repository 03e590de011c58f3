"""Turns `interaction_cst` into tables that say which columns a node may split on.

A node's state is the list of those sets that hold every column on the way down to it.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.state import Array

_MOST_CELLS = 2**20


class Interactions(NamedTuple):
    """Holds two tables by state and column. The root's state is 0."""

    places: Array  # among the allowed columns, or -1; draws are made among places
    next_states: Array  # of the children, after a split on the column


def tabulate(sets: list[set[int]] | None, n_columns: int) -> Interactions:
    """List every state that a node can reach. Without `sets` there is one, which allows all."""
    sets = sets or [set(range(n_columns))]
    states = [tuple(range(len(sets)))]
    numbers, places, next_states = {states[0]: 0}, [], []
    for state in states:  # which grows meanwhile
        allowed: set[int] = set()
        holding = defaultdict(list)
        for at in state:
            allowed.update(sets[at])
            for column in sets[at]:
                holding[column].append(at)
        places.append(np.full(n_columns, -1, np.int32))
        places[-1][list(allowed)] = np.arange(len(allowed))  # scikit-learn uses a set's own order
        next_states.append(np.zeros(n_columns, np.int32))
        for column, following in holding.items():
            next_states[-1][column] = number = numbers.setdefault(tuple(following), len(states))
            if number == len(states):
                states.append(tuple(following))
        if (len(states) - 1) * n_columns > _MOST_CELLS:
            raise UnsupportedFit(
                "interaction_cst allows too many combinations of columns; give it fewer sets"
            )
    return Interactions(np.array(places), np.array(next_states))
