"""Saves a finished tree's nodes, in the order in which XGBoost numbers them."""

import numpy as np

from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost.gains import weigh
from shmtune.compiled.jit import kernel

NO_PARENT = 2**31 - 1


@kernel
def save_tree(
    fit: Record, nodes: Array, right_sets: Array, heap: Array, saved: Array, saved_sets: Array
) -> None:
    """Append the tree to `saved`, and the sets of its categorical splits to `saved_sets`.

    XGBoost numbers two children when it splits their parent. It takes the parents in the order of
    their own numbers, or with `lossguide` the one that gains most.
    """
    out, out_sets = saved[fit.n_saved :], saved_sets[fit.n_saved :]
    out[0].source, out[0].parents = 0, NO_PARENT
    n_numbered, n_written, n_waiting = 1, 0, 0
    while True:
        while n_written < n_numbered:
            own = out[n_written]
            node = nodes[own.source]
            _write_node(fit, node, own)
            if not node.leaf:
                for word in range(right_sets.shape[1]):
                    out_sets[n_written, word] = right_sets[own.source, word]
                # The bits of a positive float32 sort as it does.
                gain = np.int64(np.float32(node.change).view(np.int32)) * fit.loss_guided
                _push(heap, n_waiting, n_written - (gain << 32))
                n_waiting += 1
            n_written += 1
        if not n_waiting:
            break
        parent, n_waiting = _pop(heap, n_waiting) & 0xFFFFFFFF, n_waiting - 1
        out[parent].left_children = n_numbered
        for child in range(2):
            out[n_numbered].source = nodes[out[parent].source].left + child
            out[n_numbered].parents = parent
            n_numbered += 1
    fit.n_saved += n_numbered


@kernel
def _write_node(fit: Record, node: Record, out: Record) -> None:
    out.left_children, out.value = -1, node.value
    if node.leaf:
        out.split_indices = out.cut = out.default_left = 0
        out.loss_changes, out.sum_hessian = 0, node.h
        is_scaled = node.depth > 0 and not fit.newer
        out.base_weights = node.weight * fit.learning_rate if is_scaled else node.weight
    else:
        g, h = node.left_g + node.right_g, node.left_h + node.right_h
        out.split_indices, out.cut, out.default_left = node.column, node.cut, node.missing_left
        out.loss_changes, out.sum_hessian = node.change, h
        out.base_weights = weigh(fit, node, g, h)[0]


@kernel
def _push(heap: Array, size: int, key: int) -> None:
    at = size
    while at and heap[(at - 1) // 2] > key:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = key


@kernel
def _pop(heap: Array, size: int) -> int:
    """Remove the lowest key."""
    lowest, key, at, child = heap[0], heap[size - 1], 0, 1
    while child < size - 1:
        child += child + 1 < size - 1 and heap[child + 1] < heap[child]
        if key < heap[child]:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = key
    return int(lowest)
