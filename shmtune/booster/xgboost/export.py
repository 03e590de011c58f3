"""Writes the booster's trees into a model of XGBoost's, in its UBJSON format.

The model starts as XGBoost's own fit of one round to a few rows. So all but its trees, its
intercept and its random stream is whatever the installed XGBoost makes of the parameters and of X.
"""

import json
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import xgboost

from shmtune.booster.layout import Bins
from shmtune.booster.state import Array
from shmtune.booster.xgboost.recipe import has_one_base_score, xgboost_version
from shmtune.booster.xgboost.sampling import MAIN, WORDS, finish_twist
from shmtune.booster.xgboost.saving import NO_PARENT
from shmtune.booster.xgboost.state import SavedTrees
from shmtune.booster.xgboost.training import Training

_MARKERS = {"f4": b"d", "i4": b"l", "i8": b"L", "u1": b"U"}  # of arrays' types
# What a split on categories has in place of a threshold.
_HAS_NAN_THRESHOLD = xgboost_version() < (3, 0) or xgboost.__version__.startswith("3.0.0")
_NO_THRESHOLD = np.float32(
    np.nan if _HAS_NAN_THRESHOLD else np.finfo(np.float32).smallest_subnormal
)


def write_trees(model: xgboost.Booster, training: Training, bins: Bins, edges: Array) -> None:
    """Make the model the one that XGBoost would have after as many rounds as `training`."""
    trees = _encode_trees(training.trees, bins, edges)
    n_outputs, n_trees = len(training.intercept.margins), len(trees)
    scores = ",".join(map(np.format_float_scientific, training.intercept.scores)).replace(".e", "e")
    scores = scores if has_one_base_score() else f"[{scores}]"
    raw, config = bytes(model.save_raw("ubj")), json.loads(model.save_config())
    learner = config["learner"]
    # The user's names for columns and categories all come before these keys.
    start = raw.rindex(_text("gbtree_model_param"))
    stop = raw.rindex(_entry("name", "gbtree"))
    old_scores = _entry("base_score", learner["learner_model_param"]["base_score"])
    pieces = [
        raw[:start],
        _text("gbtree_model_param") + _object(num_parallel_tree=1, num_trees=n_trees),
        _text("iteration_indptr") + _integers(np.arange(0, n_trees + 1, n_outputs)),
        _text("tree_info") + _integers(np.arange(n_trees) % n_outputs),
        _text("trees") + b"[#" + _count(n_trees),
        *trees,
        b"}",
        raw[stop:].replace(old_scores, _entry("base_score", scores)),
    ]
    learner["learner_model_param"]["base_score"] = scores
    learner["gradient_booster"]["gbtree_model_param"]["num_trees"] = str(n_trees)
    if "rng_state" in learner["generic_param"]:  # from 3.3, further training goes on from it
        learner["generic_param"]["rng_state"] = _engine_text(training.engines[MAIN])
    with xgboost.config_context(verbosity=0):  # it has given its warnings once
        model.load_model(bytearray().join(pieces))
        model.load_config(json.dumps(config))


def _engine_text(engine: Array) -> str:
    """The words of an mt19937 and its position, as libstdc++ prints them."""
    words, position = engine.copy(), engine[WORDS] or WORDS
    finish_twist(words)
    return " ".join(map(str, [*words[:WORDS].tolist(), position]))


def _encode_trees(saved: Sequence[SavedTrees], bins: Bins, edges: Array) -> list[bytes]:
    """Each field is encoded for all trees at once, and then cut into their pieces."""
    nodes, right_sets = (np.concatenate(parts) for parts in zip(*saved, strict=True))
    roots = np.flatnonzero(nodes["parents"] == NO_PARENT)
    node_ends = np.append(roots, len(nodes))
    is_split, columns = nodes["left_children"] >= 0, nodes["split_indices"]
    is_set = is_split & (bins.columns["categorical"][columns] > 0)
    thresholds = edges[columns, np.where(is_set, 0, nodes["cut"])]
    conditions = np.where(is_set, _NO_THRESHOLD, np.where(is_split, thresholds, nodes["value"]))

    set_nodes = np.flatnonzero(is_set)
    owners, categories = _members(right_sets[set_nodes])
    sizes = np.bincount(owners, minlength=len(set_nodes))
    offsets, set_ends = np.append(0, np.cumsum(sizes)), np.searchsorted(set_nodes, node_ends)
    own_tree = np.searchsorted(roots, set_nodes, "right") - 1
    copied = ("base_weights", "default_left", "left_children", "loss_changes", "parents")
    fields = [
        *(_pieces(name, nodes[name], node_ends) for name in copied),
        _pieces("right_children", nodes["left_children"] + is_split, node_ends),
        _pieces("split_conditions", conditions, node_ends),
        _pieces("split_indices", columns, node_ends),
        _pieces("split_type", is_set.view(np.uint8), node_ends),
        _pieces("sum_hessian", nodes["sum_hessian"], node_ends),
        _pieces("categories", categories.astype(np.int32), offsets[set_ends]),
        _pieces("categories_nodes", (set_nodes - roots[own_tree]).astype(np.int32), set_ends),
        _pieces("categories_segments", offsets[:-1] - offsets[set_ends[own_tree]], set_ends),
        _pieces("categories_sizes", sizes, set_ends),
    ]
    shared = _object(num_deleted=0, num_feature=bins.shape.n_columns, size_leaf_vector=1)
    middle, start = _text("tree_param") + shared[:-1], b"{" + _text("id")
    return [
        b"".join((start, _count(number), *own, middle, _entry("num_nodes", size), b"}}"))
        for number, (size, *own) in enumerate(
            zip(np.diff(node_ends).tolist(), *fields, strict=True)
        )
    ]


def _members(sets: Array) -> tuple[Array, Array]:
    """For each bit that is set in these rows of words, its row and its position there."""
    rows, words = np.nonzero(sets)
    bits = np.unpackbits(sets[rows, words].astype("<i8").view(np.uint8), bitorder="little")
    which, bit = np.divmod(np.flatnonzero(bits), 64)
    return rows[which], 64 * words[which] + bit


def _pieces(name: str, values: Array, ends: Array) -> list[bytes]:
    """The key and the typed array for each stretch of the values."""
    head, size = _text(name) + b"[$" + _MARKERS[values.dtype.str[1:]] + b"#L", values.itemsize
    data, bounds = values.astype(values.dtype.newbyteorder(">")).tobytes(), ends.tolist()
    return [
        head + (stop - start).to_bytes(8) + data[size * start : size * stop]
        for start, stop in pairwise(bounds)
    ]


def _integers(values: Array) -> bytes:
    """An array in which each element names its own type."""
    items = np.empty(len(values), [("marker", "S1"), ("value", ">i8")])
    items["marker"], items["value"] = b"L", values
    return b"[#" + _count(len(values)) + items.tobytes()


def _object(**entries: int) -> bytes:
    return b"{" + b"".join(_entry(key, value) for key, value in entries.items()) + b"}"


def _entry(key: str, value: object) -> bytes:
    """XGBoost keeps its parameters as text."""
    return _text(key) + b"S" + _text(str(value))


def _text(text: str) -> bytes:
    return _count(len(text)) + text.encode()


def _count(number: int) -> bytes:
    return b"L" + number.to_bytes(8)
