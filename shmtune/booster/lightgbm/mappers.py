"""Asks LightGBM how it bins and bundles the columns of some training rows.

LightGBM tells that only in the file to which it saves a `Dataset`. The file's layout is private,
so the probe checks what is read from it.
"""

import struct
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.recipe import BinSpec
from shmtune.booster.state import Array

_Result = TypeVar("_Result")

NO_BUNDLE = -1
MAPPER = np.dtype(
    [
        ("column", np.int64),  # in X
        ("n_bins", np.int64),
        ("has_nan", np.int64),  # then the last bin of a numeric column is NaN's
        ("categorical", np.int64),
        ("zero_bin", np.int64),
        ("common_bin", np.int64),
        ("bundle", np.int64),  # columns in one bundle keep only one uncommon value a row
        ("first_edge", np.int64),
    ]
)
_SIGNATURE_BYTES = 40
_QUIET = {"verbosity": -1, "num_threads": 1}


@dataclass(frozen=True)
class Mappers:
    """Holds a record for each column that has more than one bin, in the order of X."""

    records: Array
    all_edges: Array

    def edges(self, at: int) -> Array:
        """Return each bin's upper bound, or its category."""
        first, n_bins = self.records[at]["first_edge"], self.records[at]["n_bins"]
        return self.all_edges[first : first + n_bins]


def quietly(work: Callable[[], _Result]) -> _Result:
    """Call LightGBM in a thread of its own, since a thread keeps the last `verbose` that it saw."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def find_mappers(X: Any, spec: BinSpec, options: dict[str, Any]) -> Mappers:
    """Return the mappers of all columns, unfiltered. `options` are arguments of `Dataset`."""
    import lightgbm

    params = asdict(spec) | {"feature_pre_filter": False} | _QUIET
    return quietly(lambda: read_mappers(lightgbm.Dataset(X, params=params, **options)))


def read_mappers(dataset: Any) -> Mappers:
    """Return the mappers of a `lightgbm.Dataset`."""
    one_row = dataset.construct().subset([0], dataset.params | _QUIET)
    with tempfile.TemporaryDirectory(prefix="shmtune-") as folder:
        path = Path(folder, "bins")
        quietly(lambda: one_row.save_binary(path))
        saved = path.read_bytes()
    try:
        return _parse(saved)
    except (struct.error, ValueError, IndexError, StopIteration) as error:
        raise UnsupportedFit(
            "the booster cannot read the bins of this version of LightGBM"
        ) from error


def _parse(saved: bytes) -> Mappers:
    """After the signature come sized blocks: the header, the labels, and one for each bundle."""
    blocks, at = [], _SIGNATURE_BYTES
    while at < len(saved):
        end = at + 8 + struct.unpack_from("<Q", saved, at)[0]
        blocks.append(saved[at + 8 : end])
        at = end
    n_used, n_columns = struct.unpack_from("<i4xi", blocks[0], 8)  # scalars are padded to 8 bytes
    if not n_used:
        raise UnsupportedFit("no column of X can be split")
    owners = iter(np.frombuffer(blocks[0], "<i4", n_used, 88 + 8 * ((n_columns + 1) // 2)).tolist())
    records, edges, n_edges = [], [], 0
    for number, block in enumerate(blocks[2:]):
        (keeps_all, n_members), at = struct.unpack_from("<?23xi", block), 32
        bundle = NO_BUNDLE if keeps_all or n_members == 1 else number
        for _ in range(n_members):
            n_bins, missing, is_set, zero, common = struct.unpack_from(
                "<i4xi20xi20xI4xI", block, at
            )
            edges.append(np.frombuffer(block, "<i4" if is_set else "<f8", n_bins, at + 72))
            column = next(owners)
            records.append((column, n_bins, missing == 2, is_set, zero, common, bundle, n_edges))
            at, n_edges = at + 72 + edges[-1].nbytes, n_edges + n_bins
    return Mappers(np.array(sorted(records), MAPPER), np.concatenate(edges, dtype=np.float64))
