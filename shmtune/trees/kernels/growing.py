"""Grows trees, depth first or best first, with scikit-learn's numbering of the nodes."""

import math
from typing import Any

import numpy as np

from shmtune.compiled.jit import entry_with_short_loops, inlined, kernel
from shmtune.trees.kernels.criteria import add_up, own_impurity
from shmtune.trees.kernels.lanes import LANES, load, store
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.postponing import (
    catch_up,
    inherited_impurity,
    is_ordered,
    is_pure,
    keep_sums,
)
from shmtune.trees.kernels.routing import vote
from shmtune.trees.kernels.sampling import sample_rows
from shmtune.trees.kernels.screen import gather_classes, gather_words, pack_word
from shmtune.trees.kernels.splitting import split_node
from shmtune.trees.kernels.state import (
    ALL_NODES,
    ENTROPY,
    FIELD,
    FIELD_MASK,
    LEAF_VALUES,
    ONE_ROW,
    SQUARED_ERROR,
    WEIGHT_BITS,
    work_at,
)
from shmtune.trees.kernels.variants import (
    part_ways,
    resume_fork,
    save_fork,
    stopped_at,
    take_waiting,
)

_MAX_WHOLE_WEIGHT = 2.0**WEIGHT_BITS  # up to here, squared class counts are exact


@inlined
def _scale_targets(work: Any, m: int) -> None:
    """Give the screen the weighted targets as integers, and find out whether that rounds them."""
    rows, weights, targets = work.rows, work.weights, work.targets
    add_up(work, rows, m)
    exact = work.squares < 2.0**53
    for i in range(m):
        if not exact:
            break
        exact = targets[rows[i]] == np.floor(targets[rows[i]])
    work.exact = exact
    work.screens = exact or (1e-100 < work.magnitude < 1e100 and not work.random_cuts)
    if work.screens and not exact:
        work.scale = math.ldexp(1.0, 50 - math.frexp(work.magnitude)[1])
    for i in range(m if work.screens else 0):
        work.pairs[2 * rows[i]] = ONE_ROW + work.whole_weights[rows[i]]
        work.pairs[2 * rows[i] + 1] = np.int64(weights[rows[i]] * targets[rows[i]] * work.scale)
    work.has_copies = work.screens and not exact and work.n_repeats > 0
    for i in range(work.n_repeats if work.has_copies else 0):
        row, earlier = work.repeats[2 * i], work.repeats[2 * i + 1]
        work.is_copy[row] = (weights[row] == weights[earlier]) & (targets[row] == targets[earlier])


@inlined
def _begin(work: Any) -> int:
    """Choose how the tree is grown, list the rows that have weight, and return their number."""
    weights, rows, whole_weights = work.weights, work.rows, work.whole_weights
    order, m, weight, whole = work.order, 0, 0.0, True
    for place in range(work.n_train):
        row = order[place]
        own = weights[row]
        rows[m], count = row, np.int64(own if own < _MAX_WHOLE_WEIGHT else 0.0)
        m, weight, whole = m + (own != 0), weight + own, whole & (count == own)
        whole_weights[row] = count
    whole &= weight < (work.n_entropies if work.criterion == ENTROPY else _MAX_WHOLE_WEIGHT)
    whole &= not (work.random_cuts and work.sets_aside)  # the cuts then follow the rows' order
    work.root_weight, work.screens, work.exact, work.scale = weight, whole, whole, 1.0
    work.has_copies, work.has_words = (
        False,
        whole and work.n_classes == 2 and weight < 2**FIELD,
    )
    words, labels = work.row_words, work.labels
    for i in range(m if work.has_words else 0):
        words[rows[i]] = pack_word(np.int64(whole_weights[rows[i]]), labels[rows[i]])
    if work.criterion == SQUARED_ERROR:
        work.n_present, work.present[0] = 1, 0
        if whole:
            _scale_targets(work, m)
    is_free = work.detail != ALL_NODES and not work.reads_improvements
    work.postpones = is_free and work.screens and not work.exact
    for feature in range(work.n_columns):
        work.features[feature] = feature
    work.n_nodes, work.stream = 0, work.seed
    take_waiting(work)
    return m


@inlined
def _add_up_node(work: Any, node: Any, values: Any) -> None:
    rows, totals = at(work.rows, node.start), work.totals
    if work.has_words:
        word = gather_words(work, rows, node.n_rows)
        work.weight, totals[1] = word >> FIELD & FIELD_MASK, word & FIELD_MASK
        totals[0] = work.weight - totals[1]
        work.n_present, work.present[0], work.present[1] = 2, 0, 1
        if not totals[0] or not totals[1]:
            work.n_present, work.present[0] = 1, not totals[0]
    elif work.exact and work.criterion != SQUARED_ERROR:
        gather_classes(work, rows, node.n_rows)
    else:
        add_up(work, rows, node.n_rows)
    node.weight = work.weight
    if work.n_classes <= 2:
        values[0], values[1] = totals[0] / node.weight, totals[1] / node.weight
    else:
        for first in range(0, work.n_classes, LANES):
            store(values, first, load(totals, first) / node.weight)
    is_own = work.exact or node.parent < 0
    node.impurity = own_impurity(work) if is_own else inherited_impurity(work, node)
    if work.postpones and is_ordered(work, node):
        keep_sums(work, node)


@inlined
def _search(work: Any, node: Any) -> None:
    """Split the present node, unless the first of the served limits leaves it a leaf."""
    stopped = stopped_at(work, node, np.inf)
    if stopped == work.served or node.weight < 2 * work.min_weight or is_pure(work, node):
        return
    if stopped:
        save_fork(work, node, part_ways(work, stopped))
    if stopped & work.served or not split_node(work, node) or node.improvement == np.inf:
        return
    stopped = stopped_at(work, node, node.improvement)
    work.waiting |= part_ways(work, stopped)
    if stopped & work.served:
        node.feature, node.improvement, node.missing_left = -1, 0.0, False


@kernel
def _add_node(work: Any, parent: int, start: int, m: int) -> int:
    """Add a node and search it, and return its index. Its `feature` is negative in a leaf."""
    index = work.n_nodes
    node, work.n_nodes = at(work.nodes, index), index + 1
    node.parent, node.start, node.n_rows = parent, start, m
    node.left = node.right = node.feature = -1
    node.depth = node.n_constants = node.frame_end = node.ordered_at = 0
    node.improvement, node.missing_left, node.summed, node.rated = 0.0, False, False, False
    if parent >= 0:
        above = at(work.nodes, parent)
        node.depth, node.frame_end = above.depth + 1, above.frame_end
        node.n_constants = 0 if work.max_leaves else above.n_constants
        above.left, above.right = (index, -1) if start == above.start else (above.left, index)
    _add_up_node(work, node, at(work.values, index * work.n_classes))
    _search(work, node)
    is_read = work.postpones and work.detail == LEAF_VALUES and node.feature < 0
    if is_read and m > 2 and not is_ordered(work, node):  # two rows have one sum in either order
        catch_up(work, node, False)
    return index


@inlined
def _add_child(work: Any, parent: int, on_right: int) -> int:
    node = at(work.nodes, parent)
    m = node.n_rows - node.n_left if on_right else node.n_left
    return _add_node(work, parent, node.start + on_right * node.n_left, m)


@inlined
def _grow_depth_first(work: Any, index: int) -> None:
    """Add all the nodes that follow one."""
    while True:
        on_right = at(work.nodes, index).feature < 0
        while on_right:
            child, index = index, at(work.nodes, index).parent
            if index < 0:
                return
            if at(work.nodes, index).left == child:
                break
        index = _add_child(work, index, np.int64(on_right))


@inlined
def _is_worse(work: Any, one: int, other: int) -> bool:
    return at(work.nodes, one).improvement < at(work.nodes, other).improvement


@inlined
def _rise(work: Any, hole: int, index: Any) -> None:
    heap = work.pending
    while hole and _is_worse(work, heap[(hole - 1) >> 1], index):
        heap[hole], hole = heap[(hole - 1) >> 1], (hole - 1) >> 1
    heap[hole] = index


@inlined
def _grow_best_first(work: Any) -> None:
    """Equal improvements leave the heap in the order in which GCC's C++ library takes them."""
    heap, size = work.pending, 1
    heap[0] = 0
    while size and work.n_nodes < 2 * work.max_leaves - 1:
        index, size, hole = np.int64(heap[0]), size - 1, 0
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            if child + 1 < size and not _is_worse(work, heap[child + 1], heap[child]):
                child += 1
            heap[hole], hole = heap[child], child
        _rise(work, hole, heap[size])
        for on_right in range(2 if at(work.nodes, index).feature >= 0 else 0):
            _rise(work, size, np.int32(_add_child(work, index, on_right)))
            size += 1


@inlined
def _take_seed(work: Any) -> None:
    """Go on to the next tree, for which all variants that want so many then wait."""
    seed, work.seeds, work.n_seeds = work.seeds[0], at(work.seeds, 1), work.n_seeds - 1
    work.seed = sample_rows(work, seed) if work.in_forest else seed
    work.number, work.voted, work.n_visits = work.number + 1, 0, 0
    for variant in range(work.n_variants):
        work.waiting |= np.int64(at(work.variants, variant).n_trees >= work.number) << variant


@inlined
def _grow_one(work: Any) -> None:
    if work.n_forks:
        fork = resume_fork(work)
        parent, start, m = fork.parent, fork.start, fork.n_rows
    else:
        if not work.waiting:
            _take_seed(work)
        parent, start, m = -1, 0, _begin(work)
    if m:
        index = _add_node(work, parent, start, m)
        if work.max_leaves:
            _grow_best_first(work)
        else:
            _grow_depth_first(work, index)


@entry_with_short_loops
def grow(address: int, most: int) -> int:
    """Grow up to `most` of the trees that some variants still lack, and let them vote if asked.

    `work.served` names the variants of the last one. Return its number of nodes, which is 0 if no
    row has weight.
    """
    work = work_at(address)
    for _ in range(most):
        _grow_one(work)
        if work.n_nodes and work.stop_voting:
            vote(work)
        if not (work.n_nodes and work.n_seeds | work.waiting | work.n_forks):
            break
    return work.n_nodes
