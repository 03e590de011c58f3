"""Leaves a real LightGBM estimator as its own `fit` would, with trees that the booster grew.

The estimator fits one round itself. That checks its input and sets every attribute. The trees of
its model's text are then replaced, and its own first round must be among them.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.mappers import Mappers
from shmtune.booster.lightgbm.recipe import TINY, Recipe
from shmtune.booster.lightgbm.training import GrownTree
from shmtune.booster.state import Array

_CATEGORICAL, _NAN_LEFT, _HAS_NAN = 1, 2, 8  # bits of a split's `decision_type`
_END = "end of trees\n"
_SHAPE = re.compile(r"^(?:split_feature|threshold|left_child|leaf_count)=.*", re.MULTILINE)


def fit_first_round(estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Run the estimator's own `fit` for one round, and return the `Dataset` that it made."""
    from lightgbm.callback import EarlyStopException

    datasets = []

    def stop(round_: Any) -> None:
        datasets.append(round_.model.train_set)
        raise EarlyStopException(-1, [])  # which leaves no best round, as a whole fit does

    estimator.fit(X, y, **{**params, "callbacks": [stop]})
    return datasets[0]


def give_trees(estimator: Any, trees: Sequence[str]) -> None:
    """Replace the one round of an estimator by these texts of trees."""
    head, _, rest = estimator.booster_.model_to_string().partition("tree_sizes=")
    own, _, tail = rest.partition(_END)
    theirs = _SHAPE.findall(own)
    if theirs != _SHAPE.findall("".join(trees[: own.count("\nTree=")])):
        raise UnsupportedFit("LightGBM's first round differs from the booster's")
    sizes = " ".join(str(len(tree)) for tree in trees)
    estimator.booster_.model_from_string(
        f"{head}tree_sizes={sizes}\n\n{''.join(trees)}{_END}{tail}"
    )


class TreeWriter:
    """Writes the trees of one fit as LightGBM's text, each of them once."""

    def __init__(
        self, recipe: Recipe, mappers: Mappers, first_scores: Sequence[float], n_train: int
    ) -> None:
        self._recipe, self._mappers = recipe, mappers
        self._first_scores, self._n_train = first_scores, n_train
        self._texts: list[str] = []

    def write(self, trees: Sequence[GrownTree]) -> list[str]:
        """Return the texts of the trees, which begin with those of any earlier call."""
        for number in range(len(self._texts), len(trees)):
            lines = (f"{name}={text}\n" for name, text in self._lines(trees[number], number))
            self._texts.append(f"Tree={number}\n{''.join(lines)}\n\n")
        return self._texts[: len(trees)]

    def _lines(self, tree: GrownTree, number: int) -> Iterable[tuple[str, str]]:
        nodes, first_scores = tree.fields, self._first_scores
        bias = first_scores[number] if number < len(first_scores) else 0.0
        left, values, weights, sizes = (nodes[name] for name in ("left", "value", "h", "size"))
        shrinkage = 1.0 if bias or len(left) == 1 else self._recipe.learning_rate
        if len(left) == 1:
            values, weights, sizes = np.zeros(1), np.zeros(1), np.array([self._n_train])
        values = np.where(np.abs(values + bias) > TINY, values + bias, 0)
        splits, leaves = np.flatnonzero(left), np.flatnonzero(left == 0)
        splits, leaves = splits[np.argsort(left[splits])], leaves[np.argsort(nodes["leaf"][leaves])]
        names, lefts = np.where(left, left // 2, ~nodes["leaf"]), left[splits]
        columns, thresholds, kinds, sets = self._describe_splits(tree, splits)
        gains = (nodes["gain"][splits] + self._recipe.min_gain_to_split).astype(np.float32)
        yield "num_leaves", str(len(leaves))
        yield "num_cat", str(len(sets))
        yield "split_feature", _join("%d", columns)
        yield "split_gain", _join("%g", gains)
        yield "threshold", _join("%.17g", thresholds)
        yield "decision_type", _join("%d", kinds)
        yield "left_child", _join("%d", names[lefts])
        yield "right_child", _join("%d", names[lefts + 1])
        yield "leaf_value", _join("%.17g", values[leaves])
        yield "leaf_weight", _join("%.17g", weights[leaves])
        yield "leaf_count", _join("%d", sizes[leaves])
        yield "internal_value", _join("%g", values[splits])
        yield "internal_weight", _join("%g", weights[lefts] + weights[lefts + 1])
        yield "internal_count", _join("%d", sizes[splits])
        if sets:
            yield "cat_boundaries", _join("%d", np.cumsum([0, *map(len, sets)]))
            yield "cat_threshold", _join("%d", np.concatenate(sets))
        yield "is_linear", "0"
        yield "shrinkage", f"{shrinkage:g}"

    def _describe_splits(
        self, tree: GrownTree, splits: Array
    ) -> tuple[Array, Array, Array, list[Array]]:
        places, cuts, missing_left = (
            tree.fields[name][splits] for name in ("column", "cut", "missing_left")
        )
        records = self._mappers.records[places]
        is_set, has_nan = records["categorical"] != 0, records["has_nan"] != 0
        last_left = np.where(is_set, 0, records["n_bins"] - 1 - cuts)
        thresholds = self._mappers.all_edges[records["first_edge"] + last_left]
        thresholds[is_set] = np.arange(np.count_nonzero(is_set))
        nan_left = (missing_left != 0) & ~is_set & ~(has_nan & (records["n_bins"] == 2))
        kinds = _CATEGORICAL * is_set + _NAN_LEFT * nan_left + _HAS_NAN * has_nan
        pairs = zip(places[is_set].tolist(), tree.sets[splits[is_set]], strict=True)
        return records["column"], thresholds, kinds, [self._categories(*pair) for pair in pairs]

    def _categories(self, place: int, left_set: Array) -> Array:
        """Turn a bit for each code into a bit for each category, in words of 32."""
        codes = np.flatnonzero(np.unpackbits(left_set.view(np.uint8), bitorder="little"))
        categories = self._mappers.edges(place)[::-1][codes].astype(np.intp)
        bits = np.zeros(categories.max() // 32 * 32 + 32, np.bool_)
        bits[categories] = True
        return np.packbits(bits, bitorder="little").view("<u4")


def _join(form: str, values: Array) -> str:
    return " ".join([form] * len(values)) % tuple(values.tolist())
