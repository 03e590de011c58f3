"""A search says once that it has no GPU, so XGBoost need not say it for every fit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_XGBOOST_SAYS = r".*(No visible GPU is found|Device is changed from GPU to CPU)"


@contextmanager
def told_of_no_gpu() -> Iterator[None]:
    """Unlike `catch_warnings`, this need not nest with the blocks that it is opened in."""
    warnings.filterwarnings("ignore", _XGBOOST_SAYS, UserWarning)
    added = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):
            warnings.filters.remove(added)  # type: ignore[attr-defined]


@contextmanager
def telling_of_no_gpu(why: str) -> Iterator[None]:
    warnings.warn(why, UserWarning, stacklevel=1)
    with told_of_no_gpu():
        yield
