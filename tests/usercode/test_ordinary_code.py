"""Ordinary Python in a user's package gives scikit-learn's scores, in workers, with shortcuts."""

import functools
import importlib
import itertools
import logging
import sys
import textwrap
import warnings

import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from shmtune import GridSearchCV
from shmtune.usercode import changes
from shmtune.usercode.caches import cached, cached_results
from shmtune.usercode.snapshot import examine

X, y = make_regression(60, 5, random_state=0)
GRID = {"ridge__alpha": [1, 2]}
STEP = """
from sklearn.base import BaseEstimator, TransformerMixin

class Step(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_ = two()
        assert self.n_ == 2
        return self
    def transform(self, X):
        return X[:, : self.n_]
"""
# Each defines a function `two`, which returns 2 if it sees what it would in the caller.
MODULES = {
    "dataclass with an instance among its globals": """
        from dataclasses import dataclass, field, replace
        @dataclass(frozen=True, slots=True)
        class Size:
            n: int
            names: tuple = field(default_factory=tuple)
            def looked_up(self): return TABLE[self]
        TABLE = {Size(1): 2}
        def two(): return replace(Size(0), n=1).looked_up()
    """,
    "named tuple with an instance among its globals": """
        from typing import NamedTuple
        class Names(NamedTuple):
            names: list
            def default(self): return DEFAULT
        DEFAULT = Names(["abc", "def"])
        def two(): return len(Names([]).default().names)
    """,
    "enums": """
        from enum import Enum, Flag, StrEnum, auto
        class Pair(Enum):
            FIRST = ALIAS = (1, 2)
            def __init__(self, low, high): self.high = high
        class Bit(Flag):
            A, B, C = auto(), auto(), auto()
        class Word(StrEnum):
            YES = auto()
        def two(): return Pair.ALIAS.high * (Bit.A in Bit.A | Bit.C) * (list(Word) == ["yes"])
    """,
    "generics and slots": """
        from typing import Callable, Generic, ParamSpec, Protocol, TypedDict, TypeVar
        T, P = TypeVar("T"), ParamSpec("P")
        class Row(TypedDict):
            n: int
        class Has(Protocol[T]):
            def get(self) -> Callable[P, T]: ...
        class Box(Has[T], Generic[T]):
            __slots__ = ("__value",)
            def __init__(self, value: T): self.__value = value
            def get(self): return self.__value
        BOX = Box[int](2)
        def two(): return Row(n=BOX.get())["n"]
    """,
    "abstract base that names its subclass": """
        from abc import ABC, abstractmethod
        class Base(ABC):
            @abstractmethod
            def n(self): return 1
            def fresh(self): return Child()
        class Child(Base):
            def n(self): return super().n() + 1
        def two(): return Child().fresh().n()
    """,
    "metaclass and subclass hook": """
        class Meta(type):
            def __new__(meta, name, bases, body, **more):
                return super().__new__(meta, name, bases, body | {"n": body["m"] + 1}, **more)
        class Base(metaclass=Meta):
            m = 5
            def __init_subclass__(cls, scale): cls.scale = scale
        class Child(Base, scale=2):
            m = 0
        def two(): return Child.n * Child.scale
    """,
    "subclasses": """
        class Base: pass
        class First(Base): n = 2
        class Second(Base): n = 3
        def two(): return Second and Base.__subclasses__()[0].n
    """,
    "order of a class's attributes": """
        class Sizes:
            z, a = 2, 4
        def two(): return next(n for name, n in vars(Sizes).items() if name[0] != "_")
    """,
    "decorators": """
        import functools, numpy as np
        @functools.singledispatch
        def size(x): return 0
        size.register(int, lambda x: 1)
        @functools.cache
        def count(n): return n and 1 + count(n - 1)
        add = np.vectorize(lambda a, b: a + b, otypes=[int])
        def two(): return int(add(size(0), count(1)))
        two()
    """,
    "annotations as text": """
        from decimal import Decimal
        from typing import get_type_hints
        class Row:
            a: "Decimal"
            b: "int"
        def two(): return len(get_type_hints(Row))
    """,
    "data files of the package": """
        import importlib.resources, pkgutil
        def two():
            text = importlib.resources.files(__package__).joinpath("one.txt").read_text()
            return int(text) + int(pkgutil.get_data(__package__, "one.txt"))
    """,
    "a class that only a file names": """
        import joblib
        UNSET = object()
        class Model:
            def n(self, given=UNSET): return 2 * (given is UNSET)
        joblib.dump(Model(), PATH := __file__ + ".pkl")
        def two(): return UNSET and joblib.load(PATH).n()
    """,
    "compiled functions": """
        import numba
        @numba.extending.register_jitable
        def after(n): return n + 1
        @numba.njit
        def two(): return after(1)
    """,
    "members by inspection": """
        import inspect, sys
        def rule_a(): pass
        def rule_b(): pass
        def two():
            return sum(name[:4] == "rule" for name, _ in inspect.getmembers(sys.modules[__name__]))
    """,
    "objects that reading rearranges": """
        import numpy as np, pandas as pd, scipy.sparse
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.neighbors import KDTree
        FRAME = pd.DataFrame({"a": [1, 2], "b": [1, 2], "c": 1.0}).assign(d=1.0, e=1)
        FRAME = FRAME.set_index(["a", "b"])
        MATRIX = scipy.sparse.csr_matrix(([1, 1], [1, 0], [0, 2]))
        TREE, WORDS = KDTree(np.eye(3)), CountVectorizer().fit(["word"])
        def two():
            FRAME.loc[(1, 1)], MATRIX.max(), TREE.query(np.eye(3)), WORDS.transform(["word"])
            return MATRIX.sum()
    """,
    "a bound argument that is copied": """
        from functools import partial
        def size(options):
            options = dict(options)
            options["n"] = 2
            return options["n"]
        two = partial(size, {})
    """,
    "a library that keeps a thread": """
        import tqdm
        def two(): return sum(tqdm.tqdm([1, 1], disable=True))
    """,
    "a filter on the user's warning": """
        import warnings
        class Mine(UserWarning): pass
        warnings.simplefilter("error", (Mine, BytesWarning))
        def two():
            try: warnings.warn("", Mine)
            except Mine: return 2
    """,
    "the file's name in code": """
        import sys
        def two(): return 2 * (sys._getframe().f_code.co_filename == __file__)
    """,
}
if sys.version_info >= (3, 14):
    MODULES["annotations that are evaluated late, or never"] = """
        import threading
        from abc import ABC
        from dataclasses import dataclass, fields
        from typing import TYPE_CHECKING, NamedTuple, get_type_hints
        if TYPE_CHECKING:
            from pandas import DataFrame
        LOCK = threading.Lock()
        class Row(ABC):
            a: Later
            def copy(self, like: DataFrame) -> Row: ...
        @dataclass
        class Options:
            frame: DataFrame | None = None
        class Pair(NamedTuple):
            frame: DataFrame
        class Later: pass
        def two() -> DataFrame:
            return (get_type_hints(Row) == {"a": Later}) + len(fields(Options())) * Pair(1).frame
    """
if sys.version_info >= (3, 12):
    MODULES["type parameters and aliases"] = """
        type Pair[T] = tuple[T, T]
        class Box[T: int]:
            def size[U](self, pair: Pair[U]) -> T: return len(pair)
        def two(): return Box[int]().size((0, 0))
    """
_names = itertools.count()


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    """Writes a module of a package of the user's, and imports it."""
    (folder := tmp_path / f"mypackage{next(_names)}").mkdir()
    (folder / "__init__.py").touch()
    (folder / "one.txt").write_text("1")
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        (folder / "steps.py").write_text(textwrap.dedent(source) + STEP)
        return importlib.import_module(f"{folder.name}.steps")

    with warnings.catch_warnings():
        yield write
    for name in (folder.name, f"{folder.name}.steps"):
        sys.modules.pop(name, None)


def searched(module, kind=GridSearchCV, **options):
    pipeline = make_pipeline(module.Step(), Ridge())
    return kind(pipeline, GRID, cv=2, error_score="raise", **options).fit(X, y)


@pytest.mark.parametrize("name", MODULES)
def test_it_runs_in_workers_as_it_does_in_the_caller(module_of, name):
    if "tqdm" in MODULES[name]:
        pytest.importorskip("tqdm")
    module = module_of(MODULES[name])
    ours, peer = searched(module), searched(module, model_selection.GridSearchCV)
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])
    assert not ours.plan_.in_process, ours.plan_
    assert list(ours.plan_.shortcuts) == ["pipeline"]


def test_workers_that_were_asked_for_get_a_class_that_only_a_file_names(module_of):
    module = module_of(MODULES["a class that only a file names"])
    assert searched(module, n_jobs=2).best_estimator_[0].n_ == 2


def test_what_a_scorer_logs_reaches_the_callers_handlers_at_their_levels(caplog):
    log = logging.getLogger("mine")

    def scorer(model, X, y):
        log.info("alpha=%s", model.alpha, extra={"model": model})
        log.debug("unwanted")
        return model.score(X, y)

    with caplog.at_level(logging.INFO, "mine"):
        search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2, scoring=scorer).fit(X, y)
    assert sorted(caplog.messages) == ["alpha=1", "alpha=1", "alpha=2", "alpha=2"]
    assert not search.plan_.in_process


@pytest.mark.parametrize(
    ("body", "is_change"),
    [
        ("self.last = X", True),
        ("self.seen[y] = X", True),
        ("self[y + X] = X", True),
        ("n = 1; self.seen.append(n)", True),
        ("print(X, self.seen.pop())", True),
        ("y[X, self] = X", False),
        ("y.last = X, self", False),
        ("X, self = y; self.last = X", False),
    ],
)
def test_a_change_shows_in_the_bytecode_of_each_python(module_of, body, is_change):
    module = module_of(f"class Scorer:\n  seen = []\n  def __call__(self, X, y): {body}\n")
    assert bool(examine({"the scorer": module.Scorer()}).side_effect) == is_change


def test_a_large_object_is_compared_when_that_is_asked_for(monkeypatch):
    monkeypatch.setattr(changes, "_QUICK", -1)
    monkeypatch.setattr(changes, "_PAUSE", 1e12)
    watch, seen = changes.Watch(), []
    watch.add([("seen", lambda: seen)])
    assert watch.first_change(is_thorough=False) is None
    seen.append(1)
    assert watch.first_change(is_thorough=True) == "seen"


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("maxsize", [None, 9])
def test_a_copy_of_a_cache_has_the_results_of_every_kind_of_call(maxsize, typed):
    def calls(function):
        return [function(), function(1), function("a"), function((1, 2)), function(1, b=2)]

    numbers = itertools.count()
    original = functools.lru_cache(maxsize, typed)(lambda *_, **__: next(numbers))
    assert calls(original) == [0, 1, 2, 3, 4]
    copy = cached(original.__wrapped__, original.cache_parameters(), cached_results(original))
    assert calls(copy) == calls(copy) == [0, 1, 2, 3, 4]
    assert copy(7) == 5
