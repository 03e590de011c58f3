"""Makes a node's float64 histogram of one column when it is asked for, as the libraries round it.

They sum the child with fewer rows, in the order of its rows, and subtract that from the parent for
the other child. The rounding decides between splits that divide the rows alike, so the same steps
are taken here, from the nearest ancestor whose histogram is known or can be summed.
"""

import numpy as np

from shmtune.booster.instructions import add_pair, add_pair_and_one, load_code
from shmtune.booster.leafwise.layout import COUNTED, SPARE_CELLS
from shmtune.booster.leafwise.state import Grower
from shmtune.booster.leafwise.sums import TOGETHER, add_entries, add_to_columns
from shmtune.booster.state import Array, Record
from shmtune.compiled.jit import inlined, kernel

_TAKEN_OVER = -1


@inlined
def histogram(fit: Record, grower: Grower, at: int, column: int) -> tuple[int, int]:
    """Return which rows of `grower.cells` hold the histogram, until the next call."""
    if grower.places[at, column] <= 0:
        _make(fit, grower, at, column)
    first, record = int(np.int64(grower.places[at, column])), grower.columns[column]
    return first, first + record.n_bins + record.has_missing


@inlined
def sum_ahead(fit: Record, grower: Grower, at: int, columns: Array) -> None:
    """Sum the root or a smaller child for columns that will probably be asked for.

    It takes about half as long for each as to sum them one by one. Where the rows' uncommon codes
    are listed, it takes no longer for all columns than for a few.
    """
    node, cells, width = grower.nodes[at], grower.cells, grower.cells.shape[1]
    is_listed, n_parts = len(grower.entry_starts) > 0, 1 + (node.n_apart > 0)
    n_batches = 1 if is_listed else -(-len(columns) // TOGETHER) * (fit.code_mask == 255)
    for number in range(n_batches):
        start, stop = len(columns) * number // n_batches, len(columns) * (number + 1) // n_batches
        some, first, offsets = columns[start:stop], fit.n_cells, grower.offsets
        most = offsets[-1] if is_listed else len(some) * (256 + SPARE_CELLS)
        if first + n_parts * most > len(cells):
            break
        for i in range(len(some)):
            record = grower.columns[some[i]]
            if is_listed:
                grower.places[at, some[i]] = first + offsets[some[i]]
            else:
                place = _reserve(fit, record.n_bins + record.has_missing)
                grower.batch[i, 0] = record.start
                grower.batch[i, 1] = grower.places[at, some[i]] = place
        end = fit.n_cells = first + offsets[-1] if is_listed else fit.n_cells
        for part in range(n_parts):
            shift, rows = part * (end - first), grower.kept[_span_of(node, part)]
            own, numbers = cells[shift:], grower.numbers[(first + shift) * width :]
            _clear(numbers[: (end - first) * width])
            if is_listed:
                add_entries(own[first:], rows, grower.pairs, grower.entry_starts, grower.entries)
            else:
                batch = grower.batch[: len(some)]
                add_to_columns(own, grower.codes, grower.pairs, rows, batch, fit.stride, width)
            if part:
                _add(numbers[: shift * width], grower.numbers[first * width :])
        for column in some:
            _infer_common(fit, node, grower.columns[column], cells[grower.places[at, column] :])
        n_unwanted = 0
        for column in some[: len(some) if at else 0]:  # while the sums are in the cache
            if grower.unscreened[column] and grower.places[node.parent, column] > 0:
                _make(fit, grower, _sibling(at), column)
                n_unwanted += node.size < 2 * fit.min_rows
        if n_unwanted == len(some) and fit.n_cells == end:  # the next sums can take their place
            fit.n_cells = first
            for column in some:
                grower.places[at, column] = _TAKEN_OVER


@kernel
def _make(fit: Record, grower: Grower, at: int, column: int) -> None:
    nodes, places, cells, record = grower.nodes, grower.places, grower.cells, grower.columns[column]
    height, width = record.n_bins + record.has_missing, cells.shape[1]
    if fit.n_cells + (nodes[at].depth + 3) * (height + SPARE_CELLS) > len(cells):
        _forget(fit, places)
    n_steps = 0
    while places[at, column] <= 0 and nodes[at].kept < 0:
        grower.path[n_steps], n_steps, at = at, n_steps + 1, nodes[at].parent
    grower.path[n_steps] = at
    for step in range(n_steps, -1, -1):
        at = grower.path[step]
        small = at if step == n_steps else _sibling(at)
        if places[small, column] <= 0:
            node, first = nodes[small], _reserve(fit, height)
            for part in range(1 + (node.n_apart > 0)):
                start, rows = fit.n_cells if part else first, grower.kept[_span_of(node, part)]
                own = cells[start : start + height + SPARE_CELLS]
                numbers = grower.numbers[start * width : (start + len(own)) * width]
                _clear(numbers)
                _sum_rows(fit, node, record, rows, grower.codes, grower.pairs, own)
                if part:
                    _add(numbers, grower.numbers[first * width :])
            places[small, column] = first
        if small != at:
            parent = nodes[at].parent
            source = target = np.int64(places[parent, column])
            if parent and nodes[parent].kept >= 0 and not places[_sibling(parent), column]:
                target = _reserve(fit, height)  # the parent's own sibling may yet need it
            else:
                places[parent, column] = _TAKEN_OVER
            child = places[small, column]
            _subtract(grower.numbers, source * width, child * width, target * width, height * width)
            places[at, column] = target


@inlined
def _span_of(node: Record, part: int) -> slice:
    """Return which kept rows are summed first, or in part 1 which are summed apart."""
    middle = node.kept + node.size - node.n_apart
    return slice(middle, middle + node.n_apart) if part else slice(node.kept, middle)


@inlined
def _sibling(at: int) -> int:
    return ((at - 1) ^ 1) + 1


@inlined
def _reserve(fit: Record, height: int) -> int:
    first = fit.n_cells
    fit.n_cells += height + SPARE_CELLS
    return first


@kernel
def _forget(fit: Record, places: Array) -> None:
    fit.n_cells = SPARE_CELLS
    for at in range(fit.n_nodes):
        for column in range(places.shape[1]):
            places[at, column] = 0


@kernel
def _subtract(numbers: Array, source: int, child: int, target: int, size: int) -> None:
    whole, part, rest = numbers[source:], numbers[child:], numbers[target:]
    if source == target:  # with one name for both, the compiler can use vectors
        for i in range(size):
            whole[i] -= part[i]
    else:
        for i in range(size):
            rest[i] = whole[i] - part[i]


@kernel
def _add(numbers: Array, sums: Array) -> None:
    for i in range(len(numbers)):
        sums[i] += numbers[i]


@kernel
def _clear(numbers: Array) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0.0


@kernel
def _sum_rows(
    fit: Record, node: Record, column: Record, rows: Array, train: Array, pairs: Array, cells: Array
) -> None:
    codes, stride, mask = train[column.start :], fit.stride, fit.code_mask
    height, common = len(cells) - SPARE_CELLS, column.common
    if fit.counting == COUNTED:
        for i in range(len(rows)):
            add_pair_and_one(cells, load_code(codes, rows[i] * stride) & mask, pairs, rows[i])
    elif fit.infers_common and 2 * column.n_uncommon < fit.n_train:
        for i in range(len(rows)):  # additions to one cell would wait for each other
            code, spare = load_code(codes, rows[i] * stride) & mask, height + (i & SPARE_CELLS - 1)
            add_pair(cells, spare if code == common else code, pairs, rows[i])
    else:
        for i in range(len(rows)):
            add_pair(cells, load_code(codes, rows[i] * stride) & mask, pairs, rows[i])
    _infer_common(fit, node, column, cells)


@kernel
def _infer_common(fit: Record, node: Record, column: Record, cells: Array) -> None:
    height, common = column.n_bins + column.has_missing, column.common
    if fit.infers_common and common != height - 1:
        g, h = node.g, node.h
        cells[common, 0] = cells[common, 1] = 0.0
        for code in range(height - 1, -1, -1):
            g, h = g - cells[np.uint64(code), 0], h - cells[np.uint64(code), 1]
        cells[common, 0], cells[common, 1] = g, h
