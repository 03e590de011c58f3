"""Encodes trials, predictions and splits in format version 1. Decoding runs no stored code."""

import io
import json
import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.records import HeldOut, Scores, Trial

Split = tuple[NDArray[Any], ...]

# dtype of the rows, bytes per step, number of rows, first row, bytes of compressed steps
_ROWS_HEADER = struct.Struct("<3sBQqQ")


def encode_trial(trial: Trial) -> bytes:
    """Return a successful trial's scores and times as JSON, exact to the last bit."""
    if trial.status != "ok":
        raise ValueError(f"Only finished fits are stored, not one with status {trial.status!r}.")
    fields = {
        "test": _encode_scores(trial.test_scores),
        "train": _encode_scores(trial.train_scores),
        "fit_time": _encode_float(trial.fit_time),
        "score_time": _encode_float(trial.score_time),
        "n_rounds": None if trial.n_rounds is None else int(trial.n_rounds),
    }
    return json.dumps(fields, separators=(",", ":")).encode()


def decode_trial(value: bytes) -> Trial:
    """Return a stored trial with the method "resumed", and -1 as its candidate and split."""
    fields = json.loads(value)
    return Trial(
        candidate=-1,
        split=-1,
        status="ok",
        test_scores=_decode_scores(fields["test"]),
        train_scores=_decode_scores(fields["train"]),
        fit_time=_decode_float(fields["fit_time"]),
        score_time=_decode_float(fields["score_time"]),
        method="resumed",
        n_rounds=None if fields["n_rounds"] is None else int(fields["n_rounds"]),
    )


def _encode_scores(scores: Scores | None) -> object:
    if isinstance(scores, dict):
        return [[name, _encode_float(score)] for name, score in scores.items()]
    return None if scores is None else _encode_float(scores)


def _decode_scores(scores: Any) -> Scores | None:
    if isinstance(scores, list):
        return {name: _decode_float(score) for name, score in scores}
    return None if scores is None else _decode_float(scores)


def _encode_float(number: float) -> float | str:
    """JSON keeps finite floats exactly, but has no infinity or NaN: those go as their bits."""
    return float(number) if math.isfinite(number) else struct.pack(">d", number).hex()


def _decode_float(number: float | str) -> float:
    if isinstance(number, str):
        return struct.unpack(">d", bytes.fromhex(number))[0]
    return float(number)


def encode_held_out(held_out: HeldOut) -> bytes:
    """Return a line of JSON and then the arrays as .npy. Raises ValueError if they need pickles."""
    file, layout = io.BytesIO(), dict[str, Any]()
    for name, given in (("values", held_out.values), ("classes", held_out.classes)):
        is_list = isinstance(given, list) and all(isinstance(each, np.ndarray) for each in given)
        arrays = [] if given is None else given if is_list else [given]
        layout[name] = {"list": is_list, "objects": [_write_array(file, each) for each in arrays]}
    return json.dumps({"method": held_out.method, **layout}).encode() + b"\n" + file.getvalue()


def decode_held_out(value: bytes) -> HeldOut:
    """Return what `encode_held_out` was given, with a sparse matrix as a dense one."""
    file = io.BytesIO(value)
    fields = json.loads(file.readline())

    def read(layout: dict[str, Any]) -> Any:
        arrays = []
        for is_objects in layout["objects"]:
            array = np.lib.format.read_array(file, allow_pickle=False)
            arrays.append(array.astype(object) if is_objects else array)
        return arrays if layout["list"] else next(iter(arrays), None)

    return HeldOut(fields["method"], read(fields["values"]), read(fields["classes"]))


def _write_array(file: io.BytesIO, given: Any) -> bool:
    """Write the array, and tell whether it held objects, as the names of classes often are."""
    array = given.toarray() if sparse.issparse(given) else np.asarray(given)
    plain = np.array(array.tolist()) if array.dtype.hasobject else array
    if plain is not array and plain.tolist() != array.tolist():
        raise ValueError("the objects are not all texts or all numbers")
    np.lib.format.write_array(file, plain, allow_pickle=False)
    return plain is not array


def encode_split(split: Split) -> bytes:
    """Return a split's training and test rows as compressed bytes, order and dtype included."""
    train, test = split
    return _encode_rows(train) + _encode_rows(test)


def decode_split(value: bytes) -> Split:
    """Return the training and test rows that `encode_split` was given."""
    train, rest = _decode_rows(value)
    test, _ = _decode_rows(rest)
    return train, test


def _encode_rows(rows: NDArray[Any]) -> bytes:
    """Keep the steps from row to row: most splits are sorted, so steps are small and repeat."""
    rows = np.asarray(rows) if len(rows) else np.empty(0, np.int64)
    if rows.ndim != 1 or rows.dtype.kind not in "iub":
        raise ValueError(
            f"A split holds {rows.dtype} values of shape {rows.shape}. "
            "Let cv yield (train, test) pairs of one-dimensional arrays of row numbers."
        )
    steps = np.diff(rows.astype(np.int64))
    largest = int(np.abs(steps).max(initial=0))
    width = next(width for width in (1, 2, 4, 8) if largest < 2 ** (8 * width - 1))
    packed = zlib.compress(steps.astype(f"<i{width}").tobytes(), 1)
    first = int(rows[0]) if len(rows) else 0
    return _ROWS_HEADER.pack(rows.dtype.str.encode(), width, len(rows), first, len(packed)) + packed


def _decode_rows(value: bytes) -> tuple[NDArray[Any], bytes]:
    """The rows at the start of `value`, and the bytes after them."""
    dtype, width, n_rows, first, n_packed = _ROWS_HEADER.unpack_from(value)
    end = _ROWS_HEADER.size + n_packed
    steps = np.frombuffer(zlib.decompress(value[_ROWS_HEADER.size : end]), f"<i{width}")
    if len(steps) != max(n_rows - 1, 0) or np.dtype(dtype.decode()).kind not in "iub":
        raise ValueError("the rows of a split do not match their header")
    rows = np.cumsum(np.concatenate([np.array([first], np.int64), steps]))[:n_rows]
    return rows.astype(dtype.decode(), copy=False), value[end:]
