"""Finds the columns that LightGBM stores together, which depend on the columns that it keeps.

A bundle holds one uncommon value for each row. LightGBM lets a row in 10,000 have several, and
overlooks more where a column's common value is not zero. It trains as if such rows had only the
last of their values. So bundles change the trees.
"""

from dataclasses import dataclass

import numpy as np

from shmtune.booster.lightgbm.mappers import NO_BUNDLE
from shmtune.booster.lightgbm.sampling import draw_subset, new_streams
from shmtune.booster.state import Array
from shmtune.compiled.jit import entry, kernel

ROWS_PER_CLASH = 10_000
_MOST_TRIED = 100  # bundles that one column is tried in
_DENSE = 0.4  # bundles that use a smaller share of the rows are broken up


@dataclass(frozen=True)
class Occupancy:
    """Says which of the rows that LightGBM samples for its bins each column uses."""

    marks: Array  # [column][word]: a bit for each sampled row
    n_marked: Array  # by column
    n_nonzero: Array
    n_sampled: int
    n_train: int

    def find_bundles(self, columns: Array) -> Array:
        """Return each of these columns' bundle. The better of two orders is taken."""
        busiest_first = np.argsort(-self.n_nonzero[columns], kind="stable")
        found = [self._bundle(columns, order) for order in (np.arange(len(columns)), busiest_first)]
        bundles = min(found, key=lambda each: each[1])[0]
        return np.where(np.bincount(bundles + 1)[bundles + 1] > 1, bundles, NO_BUNDLE)

    def _bundle(self, columns: Array, order: Array) -> tuple[Array, int]:
        marks, n_marked = self.marks[columns], self.n_marked[columns]
        bundles, n_used, *scratch = np.zeros((4, len(columns)), np.int64)
        room = np.zeros_like(marks), np.zeros(len(columns), np.bool_), *scratch
        stream = new_streams(self.n_train)
        _fit_first(marks, n_marked, order, self.n_sampled, stream, bundles, n_used, *room)
        is_dense = n_used / self.n_sampled >= _DENSE
        rest = ~is_dense[bundles]
        if rest.any():  # they become one bundle, which keeps all their values if they clash a lot
            n_rows = np.unpackbits(np.bitwise_or.reduce(marks[rest]).view(np.uint8)).sum()
            clashes = n_marked[rest].sum() - int(n_rows) > self.n_sampled // ROWS_PER_CLASH
            bundles[rest] = NO_BUNDLE if clashes else len(columns)
        return bundles, int(is_dense.sum() + rest.any())


def are_same(bundles: Array, others: Array) -> bool:
    """Tell whether two numberings put the same columns together."""
    pairs = set(zip(bundles.tolist(), others.tolist(), strict=True))
    alike = all((ours == NO_BUNDLE) == (theirs == NO_BUNDLE) for ours, theirs in pairs)
    return alike and len(pairs) == len(set(bundles.tolist())) == len(set(others.tolist()))


@entry
def _fit_first(
    marks: Array,
    n_marked: Array,
    order: Array,
    n_rows: int,
    stream: Array,
    bundles: Array,
    n_used: Array,
    taken: Array,
    tried: Array,
    totals: Array,
    roomy: Array,
) -> None:
    """Put each column into the first bundle that it is tried in and hardly clashes with."""
    n_bundles, slack = 0, n_rows // ROWS_PER_CLASH
    for column in order:
        n_roomy, count, home, n_clashes = 0, n_marked[column], n_bundles, 0
        for bundle in range(n_bundles):
            roomy[n_roomy] = bundle
            n_roomy += totals[bundle] + count <= n_rows + slack
        if n_roomy:
            draw_subset(stream, tried[: n_roomy - 1], min(n_roomy, _MOST_TRIED) - 1)
        for i in range(-1, n_roomy - 1):  # the newest comes first
            if i < 0 or tried[i]:
                bundle = roomy[i % n_roomy]
                allowed = min(slack - totals[bundle] + n_used[bundle], count // 2)
                found = _count_clashes(taken[bundle], marks[column], allowed)
                if found <= allowed:
                    home, n_clashes = bundle, found
                    break
        n_bundles += home == n_bundles
        bundles[column] = home
        totals[home] += count
        n_used[home] += count - n_clashes
        for word in range(marks.shape[1]):
            taken[home, word] |= marks[column, word]


@kernel
def _count_clashes(taken: Array, marks: Array, most: int) -> int:
    count = 0
    for word in range(len(marks)):
        both = taken[word] & marks[word]
        while both:
            both, count = both & (both - 1), count + 1
        if count > most:
            break
    return count
