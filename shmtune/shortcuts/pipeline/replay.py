"""Lets a `ColumnTransformer` join the output of branches that were fitted beforehand."""

from collections.abc import Iterator
from typing import Any, Self

from sklearn.base import BaseEstimator


class Replay(BaseEstimator):
    """Stands for a fitted step. Each call gives the next of `outputs`, or else passes X on."""

    def __init__(self, step: Any, outputs: Iterator[Any] | None) -> None:
        self.step, self.outputs = step, outputs

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        return X if self.outputs is None else next(self.outputs)

    @property
    def get_feature_names_out(self) -> Any:
        return self.step.get_feature_names_out

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


def replay(joiner: Any, path: str, steps: dict[str, Any], outputs: Iterator[Any]) -> None:
    """Put replays in the place of a branch's first `steps`, in the joiner that lies at `path`."""
    last = next(reversed(steps))
    replays = {
        inner.removeprefix(f"{path}__"): Replay(step, outputs if inner == last else None)
        for inner, step in steps.items()
    }
    joiner.set_params(n_jobs=1, **replays)  # in another process, `outputs` would start again
