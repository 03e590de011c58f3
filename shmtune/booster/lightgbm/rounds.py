"""Runs the boosting rounds of one fit in a compiled loop."""

from shmtune.booster.fusing import multiply_add
from shmtune.booster.leafwise.growth import add_values
from shmtune.booster.leafwise.state import TRAINING, Grower
from shmtune.booster.lightgbm.medians import bracket_median
from shmtune.booster.lightgbm.objectives import write_gradients
from shmtune.booster.lightgbm.recipe import L1
from shmtune.booster.lightgbm.sampling import draw_rows, draw_subset
from shmtune.booster.lightgbm.state import Rules
from shmtune.booster.lightgbm.tree import grow, set_value
from shmtune.booster.state import Array, Record, Screen
from shmtune.compiled.jit import entry, inlined


@entry
def run_trees(
    fit: Record, grower: Grower, screen: Screen, rules: Rules, margins: Array, first: int, stop: int
) -> int:
    """Grow trees `first` to `stop`, and return `stop`.

    Trees are counted over all rounds, and a round has one for each output.
    """
    for number in range(first, stop):
        output = number % len(margins)
        if output == 0:
            write_gradients(fit, rules, margins)
            fit.has_split = False
            is_due = fit.n_sampled < fit.n_train and fit.n_fruitful % fit.bagging_freq == 0
            if fit.bagging_freq and (number == 0 or is_due):
                rows = grower.sample[: fit.n_train]
                fit.n_sampled = draw_rows(rules.row_streams, fit.bagging_fraction, rows)
                if not fit.n_sampled:
                    raise OverflowError("a round has sampled no rows; raise subsample")
        if len(margins) > 1:  # otherwise they are one array
            pairs = rules.gradients[output]
            for i in range(len(pairs)):
                grower.pairs[i] = pairs[i]
        draw_subset(rules.column_stream, rules.drawn, fit.n_drawn_columns)
        for i in range(len(rules.usable)):
            grower.chosen[rules.usable[i]] = rules.drawn[i]
        grow(fit, grower, screen, rules)
        if fit.n_nodes > 1:
            if fit.objective == L1:
                _take_medians(fit, grower, rules, margins[0])
            add_values(fit, grower, margins[output])
            fit.has_split = True
        elif number < len(margins) and not fit.boost_from_average:
            raise OverflowError("the first tree has no split")
        if output == len(margins) - 1:  # LightGBM drops any later round that has no split
            fit.n_fruitful += fit.has_split
            fit.n_stored += fit.has_split != 0 or number < len(margins)
    return stop


@inlined
def _take_medians(fit: Record, grower: Grower, rules: Rules, margins: Array) -> None:
    """Give each leaf the median of its rows' residuals."""
    weights = rules.weights[: fit.n_train * fit.weighted]
    for at in range(fit.n_nodes):
        node = grower.nodes[at]
        if not node.left:
            rows = grower.rows[node.start[TRAINING] : node.stop[TRAINING]]
            residuals = rules.keys[: len(rows)]
            for i in range(len(rows)):
                residuals[i] = rules.y[rows[i]] - margins[rows[i]]
            start, end, share = bracket_median(
                residuals, rows, weights, rules.order, fit.older_median
            )
            set_value(fit, node, multiply_add(end - start, share, start))
