"""Calls a splitter on the real X, where the search holds only an outline of it."""

from typing import Any

import numpy as np

from shmtune.engine.site import Site
from shmtune.folds.fold import Data
from shmtune.records import Params


def ask(cv: Any, method: str, data: Data, params: Params, site: Site | None) -> Any:
    """`cv.split` or `cv.get_n_splits`."""
    if site is None or not site.outlines or _counts_rows_only(cv):
        return getattr(cv, method)(data.X, data.y, **params)
    state = np.random.get_state(legacy=False)
    answer, state = site.consult(_answer, cv, method, data.y, params, state)
    np.random.set_state(state)
    return answer


def _answer(X: Any, cv: Any, method: str, y: Any, params: Params, state: Any) -> tuple[Any, Any]:
    np.random.set_state(state)  # an unseeded splitter draws what it would draw in the caller
    answer = getattr(cv, method)(X, y, **params)
    return list(answer) if method == "split" else answer, np.random.get_state(legacy=False)


def _counts_rows_only(cv: Any) -> bool:
    """True of scikit-learn's splitters, unless they wrap another's."""
    if not type(cv).__module__.startswith("sklearn."):
        return False
    inner = [each for each in vars(cv).values() if hasattr(type(each), "get_n_splits")]
    return all(map(_counts_rows_only, inner))
