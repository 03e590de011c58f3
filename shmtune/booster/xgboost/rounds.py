"""Runs the boosting rounds of one fit in a compiled loop."""

import numpy as np

from shmtune.booster.screen import arrange, list_entries, quantise
from shmtune.booster.state import Array, Exact, Record, Screen, Tree
from shmtune.booster.xgboost.doubts import measure_doubts
from shmtune.booster.xgboost.leaves import add_leaves, set_quantiles
from shmtune.booster.xgboost.losses import keep_if_best, watched_loss
from shmtune.booster.xgboost.objectives import write_gradients
from shmtune.booster.xgboost.sampling import NODE, TREE, draw_rows, draw_tree_columns, start_stream
from shmtune.booster.xgboost.saving import save_tree
from shmtune.booster.xgboost.state import Draws, Replay, SavedTrees, StoppingState, Targets
from shmtune.booster.xgboost.tree import grow, start_root
from shmtune.compiled.jit import entry


@entry
def run_trees(
    fit: Record,
    tree: Tree,
    screen: Screen,
    exact: Exact,
    replay: Replay,
    draws: Draws,
    saved: SavedTrees,
    watch: StoppingState,
    columns: Array,
    train: Array,
    held: Array,
    targets: Targets,
    keys: Array,
    room: Array,
    scratch: Array,
    gradients: Array,
    margins: Array,
    seed: int,
    first: int,
    stop: int,
) -> int:
    """Grow trees `first` to `stop`, and return how far they got.

    They end sooner if the patience runs out, or if `saved` has no room for another tree.
    Trees are counted over all rounds, and a round has one for each output.
    """
    for number in range(first, stop):
        if 0 < len(saved.nodes) < fit.n_saved + len(tree.nodes):
            return number
        if number == 0:
            start_stream(fit, draws, seed)
        output = number % len(margins)
        if output == 0:
            write_gradients(fit, margins, targets, scratch, gradients)
        rows, root, pairs = tree.rows[0], tree.nodes[0], gradients[output]
        n_sampled = draw_rows(fit, draws, rows, tree.rows[1])
        draw_tree_columns(fit, draws)
        is_new = fit.n_lanes == 0  # the workspace is, also where a fit is continued
        if is_new or (fit.colsample_bytree < 1 and not fit.sparse):
            # Entries name cells, so a sparse table keeps all its columns in their lanes.
            arrange(fit, screen, columns, draws.chosen[np.int64(NODE if fit.sparse else TREE)])
        if is_new and fit.sparse:
            list_entries(fit, screen, train)
        quantise(fit, root, pairs, rows[:n_sampled], screen.dither, screen.packed)
        fit.cells_are_sure = not fit.h_doubt
        if fit.g_doubt or fit.h_doubt:
            measure_doubts(fit, pairs)
        start_root(fit, root, n_sampled, rows)
        own = margins[output]
        n_nodes = grow(
            fit, tree, screen, exact, replay, draws, room, columns, train, held, pairs, own
        )
        nodes = tree.nodes[:n_nodes]
        if fit.quantile_leaves:
            fit.alpha, y = targets.alphas[output], targets.y[output % len(targets.y)]
            set_quantiles(fit, nodes, tree.rows, y, own, pairs, keys)
        add_leaves(fit, nodes, tree.rows, own)
        if len(saved.nodes):
            save_tree(fit, nodes, exact.right_sets, tree.waiting, saved.nodes, saved.right_sets)
        if len(watch.y) and output == len(margins) - 1:
            n_rounds, loss = (
                (number + 1) // len(margins),
                watched_loss(fit, margins, watch, scratch),
            )
            keep_if_best(fit, n_rounds, loss, margins, watch.best)
            if n_rounds - fit.best_round >= fit.patience:
                return number + 1
    return stop
