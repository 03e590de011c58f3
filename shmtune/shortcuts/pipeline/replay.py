"""Lets a `ColumnTransformer` join the output of branches that were fitted beforehand."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

from sklearn.base import BaseEstimator


class Replay(BaseEstimator):
    """Stands for a fitted step. Each call gives what `output` returns, or else passes X on."""

    def __init__(self, step: Any, output: Callable[[], Any] | None) -> None:
        self._step, self._output = step, output

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        # The branch's next step may write into it.
        return X if self._output is None else deepcopy(self._output())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Hide the step, which has been checked already and is never called again."""
        return {}

    @property
    def get_feature_names_out(self) -> Any:
        return self._step.get_feature_names_out

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        """A joiner with replays in it is pickled only to be compared with itself."""
        return {}


def replay(joiner: Any, path: str, steps: dict[str, Any], output: Callable[[], Any]) -> None:
    """Put replays in the place of a branch's first `steps`, in the joiner that lies at `path`."""
    last = next(reversed(steps))
    replays = {
        inner.removeprefix(f"{path}__"): Replay(step, output if inner == last else None)
        for inner, step in steps.items()
    }
    joiner.set_params(n_jobs=1, **replays)  # a replay works in this process only
