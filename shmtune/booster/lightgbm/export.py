"""Leaves a real LightGBM estimator as its own `fit` would, with trees that the booster grew.

The estimator fits one round itself. That checks its input and sets every attribute. The trees of
its model's text are then replaced, and its own first round must be among them.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.mappers import Mappers
from shmtune.booster.lightgbm.recipe import TINY, Recipe, lightgbm_version
from shmtune.booster.lightgbm.training import EXPORTED_NODE, GrownTree
from shmtune.booster.state import Array
from shmtune.records import Params

_CATEGORICAL, _NAN_LEFT, _HAS_NAN = 1, 2, 8  # bits of a split's `decision_type`
_FORMS = {
    **dict.fromkeys(("threshold", "leaf_value", "leaf_weight"), "%.17g"),
    **dict.fromkeys(("split_gain", "internal_value", "internal_weight"), "%g"),
}
_TREES_AT_ONCE = 64
_END = "end of trees\n"
_SHAPE = re.compile(r"^(?:split_feature|threshold|left_child|leaf_count)=.*", re.MULTILINE)


def fit_first_round(estimator: Any, X: Any, y: Any, params: Params) -> Any:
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
        for first in range(len(self._texts), len(trees), _TREES_AT_ONCE):
            self._texts += self._write_some(trees[first : first + _TREES_AT_ONCE], first)
        return self._texts[: len(trees)]

    def _write_some(self, trees: Sequence[GrownTree], first: int) -> Iterator[str]:
        nodes = np.frombuffer(b"".join(tree.nodes for tree in trees), EXPORTED_NODE)
        sizes = [len(tree.nodes) // EXPORTED_NODE.itemsize for tree in trees]
        biases = [*self._first_scores[first:], *[0.0] * len(trees)][: len(trees)]
        roots = np.cumsum([0, *sizes[:-1]])
        own_roots, left = np.repeat(roots, sizes), nodes["left"]
        splits, leaves = np.flatnonzero(left), np.flatnonzero(left == 0)
        splits = splits[np.argsort((own_roots + left)[splits])]  # in the order that they were made
        leaves = leaves[np.argsort((own_roots + nodes["leaf"])[leaves])]
        is_stump = np.repeat(np.equal(sizes, 1), sizes)
        # Before 4.6, a root has no value or weight, and a tree without a split has no count.
        older = lightgbm_version() < (4, 6)
        is_blank = is_stump | (older & (np.arange(len(nodes)) == own_roots))
        values = np.where(is_blank, 0, nodes["value"]) + np.repeat(biases, sizes)
        values[np.abs(values) <= TINY] = 0
        names, lefts = np.where(left, left // 2, ~nodes["leaf"]), (own_roots + left)[splits]
        weights = np.where(is_blank, 0, nodes["h"])
        counts = np.where(is_stump, self._n_train, nodes["size"])
        columns = {
            **self._describe_splits(nodes[splits], own_roots[splits]),
            "left_child": names[lefts],
            "right_child": names[lefts + 1],
            "leaf_value": values[leaves],
            "leaf_weight": weights[leaves],
            "leaf_count": counts[leaves],
            "internal_value": values[splits],
            "internal_weight": weights[splits] if older else weights[lefts] + weights[lefts + 1],
            "internal_count": counts[splits],
        }
        is_set = columns["decision_type"] & _CATEGORICAL != 0
        lists, start = {name: tuple(column.tolist()) for name, column in columns.items()}, 0
        for at, (tree, size, root) in enumerate(zip(trees, sizes, roots.tolist(), strict=True)):
            stop, sets = start + size // 2, []
            if tree.sets is not None:
                own = splits[start:stop][is_set[start:stop]].tolist()
                sets = [self._categories(nodes["column"][i], tree.sets[i - root]) for i in own]
            lines = [f"Tree={first + at}", f"num_leaves={size // 2 + 1}", f"num_cat={len(sets)}"]
            for name, numbers in lists.items():
                span = slice(start + at, stop + at + 1) if "leaf" in name else slice(start, stop)
                is_left_out = older and size == 1 and name == "leaf_count"
                lines.append(_line(name, () if is_left_out else numbers[span]))
            if sets:
                lines.append(_line("cat_boundaries", (0, *accumulate(map(len, sets)))))
                lines.append(_line("cat_threshold", tuple(chain(*sets))))
            shrinkage = 1 if biases[at] or size == 1 else self._recipe.learning_rate
            yield "\n".join([*lines, "is_linear=0", f"shrinkage={shrinkage:g}\n\n\n"])
            start = stop

    def _describe_splits(self, splits: Array, roots: Array) -> dict[str, Array]:
        records = self._mappers.records[splits["column"]]
        is_set, has_nan = records["categorical"] != 0, records["has_nan"] != 0
        last_left = np.where(is_set, 0, records["n_bins"] - 1 - splits["cut"])
        thresholds = self._mappers.all_edges[records["first_edge"] + last_left]
        owners = roots[is_set]  # a set's threshold is its number in its own tree
        thresholds[is_set] = np.arange(len(owners)) - np.searchsorted(owners, owners)
        nan_left = (splits["missing_left"] != 0) & ~is_set & ~(has_nan & (records["n_bins"] == 2))
        return {
            "split_feature": records["column"],
            "split_gain": (splits["gain"] + self._recipe.min_gain_to_split).astype(np.float32),
            "threshold": thresholds,
            "decision_type": _CATEGORICAL * is_set + _NAN_LEFT * nan_left + _HAS_NAN * has_nan,
        }

    def _categories(self, place: int, left_set: Array) -> list[int]:
        """Turn a bit for each code into a bit for each category, in words of 32."""
        codes = np.flatnonzero(np.unpackbits(left_set.view(np.uint8), bitorder="little"))
        categories = self._mappers.edges(place)[::-1][codes].astype(np.intp).tolist()
        words = [0] * (max(categories) // 32 + 1)
        for category in categories:
            words[category // 32] |= 1 << category % 32
        return words


def _line(name: str, numbers: tuple[float, ...]) -> str:
    return f"{name}=" + " ".join([_FORMS.get(name, "%d")] * len(numbers)) % numbers
