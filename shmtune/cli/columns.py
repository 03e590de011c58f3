"""Says which of an estimator's features come from each of a file's columns."""

from typing import Any

import numpy as np
from scipy import sparse

from shmtune.files.request import Types
from shmtune.model.features import Features

_MOST_SPARSE = 500  # columns


def row_width(X: Any) -> float:
    """Return the number of columns, or a sparse matrix's entries in an average row."""
    return X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]


def columns_of(X: Any, features: Features | None, types: Types) -> dict[str, list[int]]:
    """Return the places in X by column. Of a sparse matrix, only the fullest columns count."""
    if features is not None:
        return features.places()
    if sparse.issparse(X):
        places, counts = np.unique(sparse.csr_array(X).indices, return_counts=True)
        fullest = places[np.argsort(-counts, kind="stable")[:_MOST_SPARSE]].tolist()
        return {f"feature {place + types.first_index}": [place] for place in fullest}
    names = [name for name in types.kinds if name != types.target]
    return {f"column {name}": [place] for place, name in enumerate(names)}
