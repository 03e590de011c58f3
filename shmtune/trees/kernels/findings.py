"""Keeps what the screen has found in a node, for the other variants' trees that reach it.

Once variants have parted, their trees draw the columns in other orders. But if most columns are
drawn, the same splits win, ties aside. What the screen finds in a column depends only on the
node's rows, and the splits from the root down decide those.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined
from shmtune.trees.kernels.criteria import choose_cut
from shmtune.trees.kernels.pointers import at


@inlined
def _add_visit(work: Any, split: int, sibling: int) -> int:
    index, work.n_visits = work.n_visits, work.n_visits + 1
    visit = at(work.visits, index)
    visit.split, visit.first_child, visit.next_sibling = split, -1, sibling
    for feature in range(work.n_columns):
        at(work.findings, index * work.n_columns + feature).n_values = 0
    return index


@inlined
def find_visit(work: Any, node: Any) -> int:
    """Return the visit that has the node's rows, a new one if that may pay, or else -1."""
    if node.n_rows < work.least_visited:
        return -1
    has_others = work.n_forks | work.waiting | work.served & work.served - 1
    may_add = has_others != 0 and work.n_visits < work.max_visits
    if node.parent < 0:
        return 0 if work.n_visits else _add_visit(work, 0, -1) if may_add else -1
    above = at(work.nodes, node.parent)
    if above.visit < 0:
        return -1
    split = above.feature << 32 | above.lower << 2 | above.missing_left << 1
    split, origin = split | (node.start != above.start), at(work.visits, above.visit)
    index = origin.first_child
    while index >= 0 and at(work.visits, index).split != split:
        index = at(work.visits, index).next_sibling
    if index < 0 and may_add:
        origin.first_child = index = _add_visit(work, split, origin.first_child)
    return index


@inlined
def finding_of(work: Any, node: Any, feature: int) -> Any:
    return at(work.findings, node.visit * work.n_columns + feature)


@inlined
def keep_finding(work: Any, finding: Any, constant: bool, n_values: int) -> None:
    """Take the best cut away from the node, so that the next column has none to beat either."""
    finding.proxy, finding.runner_up, finding.constant = work.best, work.runner_up, constant
    finding.lower, finding.upper, finding.side = work.lower, work.upper, work.side
    finding.n_values, work.best, work.runner_up, work.feature = n_values, -np.inf, -np.inf, -1


@inlined
def compare_findings(work: Any, node: Any, n_tried: int) -> None:
    """Choose the best cut of the columns that were tried, which end `work.features`."""
    best, runner_up, winner = -np.inf, -np.inf, -1
    for place in range(n_tried):
        feature: Any = np.int64(work.features[work.n_columns - 1 - place])
        proxy = finding_of(work, node, feature).proxy
        winner = feature if proxy > best else winner
        best, runner_up = max(best, proxy), max(runner_up, min(best, proxy))
    if winner >= 0:
        finding = finding_of(work, node, winner)
        choose_cut(work, best, winner, finding.lower, finding.upper, finding.side)
        work.runner_up = max(runner_up, finding.runner_up)
