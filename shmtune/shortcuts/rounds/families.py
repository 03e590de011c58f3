"""Finds out, without building a candidate's estimator, whether it has rounds and how many."""

from numbers import Integral
from typing import Any

from shmtune.estimators import EnsembleAdapter, adapter_of
from shmtune.shortcuts.contract import Candidate


def family_of(base: Any) -> EnsembleAdapter | None:
    """Return the adapter of an ensemble whose class is exactly one of its library's."""
    adapter = adapter_of(base, exact=True)
    return adapter if isinstance(adapter, EnsembleAdapter) else None


def settings_of(candidate: Candidate) -> dict[str, Any]:
    """Return the settings that the candidate's estimator would have, without a clone."""
    family = family_of(candidate.base) or EnsembleAdapter()
    return {**family.settings(candidate.base), **candidate.params}


def is_count(size: object) -> bool:
    """Tell whether the value is a whole number above 0."""
    return isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0
