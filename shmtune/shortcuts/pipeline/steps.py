"""Reads a candidate's pipeline as a flat list of steps, without the cost of building it."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from shmtune.estimators import adapter_of
from shmtune.estimators.sklearn import PipelineAdapter
from shmtune.folds.fitting import PASSES, limit_threads, own_params
from shmtune.records import Params
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.randomness import parts

_ONLY_PASS_ON = ("TransformerMixin", "Pipeline", "ColumnTransformer", "FeatureUnion")
TRANSFORMED_PARAMS = Pipeline([]).transform_input or ()  # that a pipeline transforms unasked


class Step(NamedTuple):
    path: str  # as `set_params` of the outermost estimator knows it: "prepare__scale"
    base: Any
    params: Params
    closes: bool = False  # it ends a pipeline, which will ask whether it is fitted
    heads: tuple[int, ...] = ()  # of its branches, among those that the stage before it made
    resamples: bool = False  # it is a sampler, which changes the training rows and no others

    def build(self) -> Any:
        estimator = clone(self.base, safe=False)
        if self.params:
            estimator.set_params(**clone(dict(self.params), safe=False))
        limit_threads(estimator, 1)
        return estimator

    def key(self, equality: EqualityKeys) -> Hashable:
        return self.path, self.closes, equality.of_estimator(self.base, self.params)

    def has_own_fit_transform(self) -> bool:
        """Whether the rows that it hands on in `fit` may not be those from `transform`."""
        return any(
            "fit_transform" in vars(kind) and kind.__name__ not in _ONLY_PASS_ON
            for part in parts([self.base, dict(self.params)])
            for kind in type(part).__mro__
        )


def is_pipeline(estimator: Any) -> bool:
    """Tell whether this is a library's own pipeline, and no subclass of the user's."""
    return isinstance(adapter_of(estimator, exact=True), PipelineAdapter)


def steps_of(base: Any, params: Params) -> tuple[list[Step], Step]:
    """The transformers and the last step. Declined if the pipeline does more than chain them."""
    *transformers, last = _flatten(Step("", base, own_params(params)), is_last=True)
    if PASSES in params:
        last = last._replace(params={**last.params, PASSES: params[PASSES]})
    if is_skipped(last.base) or not hasattr(last.base, "fit"):
        raise Declined("the last step is not an estimator")
    return _checked(transformers), last


def branches_of(step: Step) -> list[tuple[list[Step], Any]]:
    """The transformers and columns of a `ColumnTransformer`'s branches; none for other steps."""
    if type(step.base) is not getattr(
        sys.modules.get("sklearn.compose"), "ColumnTransformer", None
    ):
        return []
    branches = []
    with suppress(TypeError, ValueError):  # its own `fit` says what is wrong with the list
        for name, base, columns in step.params.get("transformers", step.base.transformers):
            params = params_under(name, step.params)
            branch = Step(f"{step.path}__{name}", step.params.get(name, base), params)
            # A slice is a view, through which branches could write into each other's input.
            if not isinstance(columns, slice):
                with suppress(Declined):
                    branches.append((_checked(list(_flatten(branch))), columns))
    return branches


def params_under(path: str, params: Params) -> dict[str, Any]:
    start = f"{path}__"
    return {name[len(start) :]: value for name, value in params.items() if name.startswith(start)}


def is_skipped(base: Any) -> bool:
    return base is None or (isinstance(base, str) and base == "passthrough")


def _checked(steps: list[Step]) -> list[Step]:
    for step in steps:
        if is_skipped(step.base) and not step.params:
            continue
        if step.resamples:
            if hasattr(step.base, "transform") or hasattr(step.base, "fit_transform"):
                raise Declined(f"the step {step.path} is both a sampler and a transformer")
        elif not (hasattr(step.base, "fit") and hasattr(step.base, "transform")):
            raise Declined(f"the step {step.path} is not a transformer")
    return [step for step in steps if not is_skipped(step.base)]


def _flatten(step: Step, is_last: bool = False) -> Iterator[Step]:
    if isinstance(step.base, type):
        raise Declined(f"the step {step.path} is a class; pass an instance of it")
    # Samplers take effect only in a pipeline that is fitted, and not in one that transforms.
    if not (is_pipeline(step.base) if is_last else type(step.base) is Pipeline):
        yield step
        return
    adapter: Any = adapter_of(step.base)
    kind: Any = type(step.base)
    defaults = _defaults(kind)
    own: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in step.params.items():
        head, _, rest = name.partition("__")
        (nested[head] if rest else own)[rest or head] = value
    for name, default in defaults.items():
        if own.pop(name, getattr(step.base, name)) != default:
            raise Declined(f"the pipeline's {name} is set")
    named = _named(own.pop("steps", step.base.steps), defaults)
    if not named.keys() >= {*own, *nested}:
        raise Declined("a parameter's name does not begin with the name of a step")
    named |= own
    last = next((name for name in reversed(named) if not is_skipped(named[name])), None)
    for name, base in named.items():
        path = f"{step.path}__{name}" if step.path else name
        ends = name == next(reversed(named))
        if not ends and kind is not Pipeline and isinstance(base, Pipeline):
            raise Declined("imbalanced-learn takes no pipeline as a transformer")
        inner = Step(path, base, nested.get(name, {}), name == last, (), adapter.resamples(base))
        yield from _flatten(inner, is_last and ends)


@cache
def _defaults(kind: type) -> Params:
    return {name: value for name, value in kind([]).get_params().items() if name != "steps"}


def _named(steps: Any, defaults: Params) -> dict[str, Any]:
    try:
        named = dict(steps) if isinstance(steps, list) else {}
        reserved = any("__" in name or name == "steps" or name in defaults for name in named)
    except (TypeError, ValueError):
        named, reserved = {}, False
    if not named or reserved or len(named) < len(steps):
        raise Declined("its steps are not a list of distinct names and estimators")
    return named
