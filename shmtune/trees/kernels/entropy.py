"""Screens cuts for entropy with a table of n·ln(n), so that few of them take a logarithm."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.criteria import LN_2, are_separable, choose_cut, proxy_of_cut
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.state import ENTROPY_UNIT, FIELD, FIELD_MASK, MISSING_LEFT


@inlined
def entropy_margin(work: Any) -> float:
    """Each entry of the table is off by half a unit, and scikit-learn's logarithms by far less."""
    return work.n_present * (8 + work.weight * 2.0**-24)


@kernel
def challenge_entropy(work: Any, feature: int, key_of: Any, n_cuts: int, m: int, side: int) -> None:
    """Rate the cuts between two classes by the table, and the few best as scikit-learn does."""
    column, table, words, shift = (
        at(work.columns, feature),
        work.entropies,
        work.tallies,
        side == MISSING_LEFT,
    )
    weight, second, top, rough = np.int64(work.weight), work.total, -np.inf, work.proxies
    for cut in range(n_cuts):
        n_left, w_left, left = (
            words[cut] >> 2 * FIELD,
            words[cut] >> FIELD & FIELD_MASK,
            words[cut] & FIELD_MASK,
        )
        w_right, right = weight - w_left, second - left
        proxy = table[left] + table[w_left - left] - table[w_left]
        proxy += table[right] + table[w_right - right] - table[w_right]
        lower = key_of[work.cut_codes[cut]] - shift
        is_allowed = (
            min(n_left, m - n_left) >= work.min_leaf and min(w_left, w_right) >= work.min_weight
        )
        upper = key_of[work.cut_codes[cut + 1]] - shift
        is_allowed = is_allowed and lower >= 0 and are_separable(column, lower, upper)
        rough[cut] = proxy if is_allowed else -np.inf
        top = max(top, rough[cut])
    bar = max(top, work.best * (ENTROPY_UNIT * LN_2)) - entropy_margin(work)
    for cut in range(n_cuts if top > bar else 0):
        if rough[cut] >= bar:
            work.left_weight, left = words[cut] >> FIELD & FIELD_MASK, words[cut] & FIELD_MASK
            work.lefts[work.present[0]], work.lefts[work.present[1]] = work.left_weight - left, left
            exact = proxy_of_cut(work)
            if exact > work.best:
                lower, upper = key_of[work.cut_codes[cut]], key_of[work.cut_codes[cut + 1]]
                choose_cut(work, exact, feature, lower - shift, upper - shift, side)
