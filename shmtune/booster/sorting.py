"""Sorts short lists inside kernels."""

from shmtune.booster.state import Array
from shmtune.compiled.jit import kernel


@kernel
def sort_order(keys: Array, order: Array) -> None:
    """Write a stable argsort of the first `len(order)` keys to `order`.

    It uses Shell's method, since most lists are short.
    """
    gap = 1
    for i in range(len(order)):
        order[i] = i
        if i > 9 * gap:
            gap = 3 * gap + 1
    while gap:
        for i in range(gap, len(order)):
            item, to = order[i], i
            while to >= gap:
                other = order[to - gap]
                if keys[other] < keys[item] or (keys[other] == keys[item] and other < item):
                    break
                order[to] = other
                to -= gap
            order[to] = item
        gap //= 3
