"""The searches that stand for scikit-learn's. What a script pickles loads without shmtune."""

from abc import ABCMeta
from copy import deepcopy
from inspect import signature
from typing import Any, ClassVar, Self, SupportsIndex

from shmtune.search import exhaustive, halving

_ONLY_OURS = "plan_", "trials_", "memory_", "_winner"


class _StandInType(ABCMeta):
    """Counts scikit-learn's own searches as instances, such as those that a script loads."""

    def __instancecheck__(cls, instance: Any) -> bool:
        is_theirs = isinstance(instance, vars(cls).get("_theirs", ()))
        return is_theirs or super().__instancecheck__(instance)


class _StandIn(metaclass=_StandInType):
    """Is pickled as scikit-learn's search, and copied as it is."""

    _theirs: ClassVar[Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            cls._theirs = next(b for b in cls.__mro__ if b.__module__.startswith("sklearn."))
            cls.__doc__ = cls.__bases__[-1].__doc__

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name not in _ONLY_OURS}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self).__module__ != __name__:  # the script's own subclass
            return super().__reduce_ex__(protocol)
        own = signature(type(self)).parameters.keys() - signature(self._theirs).parameters.keys()
        twin = object.__new__(self._theirs)
        vars(twin).update({k: v for k, v in self.__getstate__().items() if k not in own})
        return object.__new__, (self._theirs,), twin.__getstate__()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(deepcopy(vars(self), memo))
        return twin


class GridSearchCV(_StandIn, exhaustive.GridSearchCV):
    pass


class RandomizedSearchCV(_StandIn, exhaustive.RandomizedSearchCV):
    pass


class HalvingGridSearchCV(_StandIn, halving.HalvingGridSearchCV):
    pass


class HalvingRandomSearchCV(_StandIn, halving.HalvingRandomSearchCV):
    pass
