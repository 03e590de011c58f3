"""Calls of `partial_fit` as a resource."""

from typing import Any

from sklearn.base import clone

from shmtune.records import Params

PASSES = "partial_fit_calls"


def build(base: Any, params: Params) -> Any:
    return clone(base).set_params(**clone(dict(params), safe=False))
