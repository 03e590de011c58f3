"""The user's own code counts by what it does; a library's by its version and build."""

import importlib
import itertools
import os
import subprocess
import sys
import types
import typing

import pytest

from shmtune.fingerprint.hashing import fingerprint

SCRIPT = """
import abc, collections, dataclasses, enum, functools, logging, re, sys, threading, typing
import numba
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.metaestimators import available_if

UNUSED = 100
SCALE = 101
TABLE = np.array([102, 0])
WORDS = {"one", "two", "three"}
COLUMNS = {"first": 0, "second": 0}
PATTERN = re.compile("103")
LOG, LOCK, OUT = logging.getLogger("model"), threading.Lock(), sys.stderr
Point = collections.namedtuple("Point", "x y", defaults=[104])
T = typing.TypeVar("T")

class Mode(enum.Enum):
    FAST = 105

@dataclasses.dataclass(frozen=True)
class Settings(typing.Generic[T]):
    depth: int = 106
    tags: list[str] = dataclasses.field(default_factory=lambda: [107])

def even(n):
    return n == 0 or odd(n - 1)

def odd(n, step=108, *, limit=109):
    return n != 0 and even(n - 1)

def times(factor):
    return lambda x: x * factor

triple = times(110)
each = np.vectorize(lambda x: x + 126, otypes=[int])
KEYS = {127: 0}.keys()

@functools.cache
def cached(x):
    return x + 111

@numba.njit
def compiled(x):
    return x + 112

@numba.vectorize
def vectorized(x):
    return x + 113

@functools.singledispatch
def dispatched(x):
    return 114

@dispatched.register
def _(x: int):
    return 115

class Base(abc.ABC):
    offset = 116

    @staticmethod
    def still():
        return 117

    @classmethod
    def build(cls):
        return 118

    @property
    def size(self):
        return 119

    @functools.cached_property
    def lazy(self):
        return 120

class Model(Base, TransformerMixin, BaseEstimator):
    def __init__(self, alpha=121):
        super().__init__()
        self.alpha = alpha

    def fit(self, X, y=None, sample_weight=None):
        with LOCK:
            LOG.debug("fitting", extra={"out": OUT})
        self.UNUSED = [SCALE * x for x in TABLE if x not in {"a", "b", 122}]
        self.parts_ = WORDS, list(COLUMNS), PATTERN, Point(0), Mode.FAST, Settings(), even(2)
        self.calls_ = triple(1), cached(1), compiled(1), vectorized(1), dispatched(1)
        self.more_ = each(1), list(KEYS)
        return self

    def transform(self, X):
        import json
        return np.log(X) + 123

    @available_if(lambda self: self.alpha > 124)
    def predict(self, X):
        return 125
"""


def run(source, file="script.py"):
    names = {"__name__": "__main__"}
    exec(compile(source, file, "exec"), names)
    return names


def model_print(source, file="script.py"):
    return fingerprint(run(source, file)["Model"](alpha=1))


@pytest.fixture(scope="module")
def original():
    return model_print(SCRIPT)


EDITS = [(str(number), "999") for number in range(101, 128)] + [
    ("np.log", "np.exp"),
    ("x * factor", "x + factor"),
    ('"three"', '"four"'),
    ('"first": 0, "second": 0', '"second": 0, "first": 0'),
    ("Base, TransformerMixin,", "TransformerMixin, Base,"),
    ("@numba.njit", "@numba.njit(fastmath=True)"),
]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_to_anything_that_a_model_uses_counts(original, old, new):
    assert model_print(SCRIPT.replace(old, new)) != original


def test_file_lines_comments_and_unused_globals_do_not_count(original):
    moved = SCRIPT.replace("\n\n", "\n\n# a remark\n\n").replace("100", "999")
    assert model_print(moved, "/tmp/ipykernel_7/123.py") == original


def test_using_a_model_does_not_change_its_class(original):
    names = run(SCRIPT + "\nimport copy; copy.deepcopy(Model()).fit(0).get_metadata_routing()")
    assert fingerprint(names["Model"](alpha=1)) == original


def test_a_script_gets_the_same_fingerprint_under_another_hash_seed(original, tmp_path):
    ending = "from shmtune.fingerprint.hashing import fingerprint\nprint(fingerprint(Model(1)))"
    (tmp_path / "train.py").write_text(SCRIPT + ending)
    env = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, tmp_path / "train.py"], env=env, text=True)
    assert printed.strip() == original


def test_functions_that_share_callees_are_walked_once():
    source = "def f0(): return 0\ndef g0(): return 1\n" + "".join(
        f"def {name}{i + 1}(): return f{i}() + g{i}()\n" for i in range(30) for name in "fg"
    )
    edited = source.replace("return 1", "return 2")
    assert fingerprint(run(source)["f30"]) != fingerprint(run(edited)["f30"])


ANNOTATED = """
import collections.abc, typing
import numpy as np, numpy.typing as npt, pandas as pd
T = typing.TypeVar("T", bound="Columns")
class Columns(typing.TypedDict):
    age: typing.Annotated[float, 1]
class Reader(typing.Protocol[T]):
    rows: typing.ClassVar[list["Columns"]]
def score(
    a: npt.NDArray[np.float64], b: npt.ArrayLike, c: pd.DataFrame | None, d: typing.Literal["x"],
    e: collections.abc.Callable[..., T], f: Reader, g: typing.Optional["Columns"], h: Columns,
) -> typing.Self: ...
"""


@pytest.mark.parametrize(
    ("old", "new"), [("age", "size"), ("float, 1", "float, 2"), ('"x"', '"y"')]
)
def test_annotations_of_any_kind_count_whether_or_not_they_were_evaluated(old, new):
    names = run(ANNOTATED)
    before = fingerprint(names["score"])
    typing.get_type_hints(names["score"])
    assert fingerprint(names["score"]) == before
    assert fingerprint(run(ANNOTATED.replace(old, new))["score"]) != before


def test_the_generator_of_a_distribution_counts_if_the_users_code_draws_from_it():
    source = "from scipy import stats\nD = stats.norm()\nD.random_state = %d\nf = lambda: D.rvs()"
    assert fingerprint(run(source % 0)["f"]) != fingerprint(run(source % 1)["f"])


def test_lambdas_count_where_they_stand():
    one, two = (lambda: 1), (lambda: 2)
    assert fingerprint({"a": one, "b": two}) != fingerprint({"a": two, "b": one})
    assert fingerprint([one, two, one]) != fingerprint([one, two, two])


def test_a_global_that_cannot_be_read_is_named():
    names = run("ROWS = (row for row in [1])\ndef score(): return next(ROWS)")
    with pytest.raises(TypeError, match="a generator in 'ROWS' in score"):
        fingerprint(names["score"])


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put files in a new folder on sys.path, as if this were a new run."""
    folders = (tmp_path / str(i) for i in itertools.count())

    def forget():
        for name in [name for name in sys.modules if name.startswith("features")]:
            del sys.modules[name]

    def install(files):
        folder = next(folders)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        forget()
        monkeypatch.syspath_prepend(folder)

    yield install
    forget()


def package(factor=2, unused=0):
    return {
        "features/__init__.py": "",
        "features/units.py": f"FACTOR = {factor}",
        "features/steps.py": (
            f"UNUSED = {unused}\n"
            "def scale(x):\n    from .units import FACTOR\n    return x * FACTOR"
        ),
    }


USES = [
    "from features.steps import scale\ndef score(x): return scale(x)",
    "import features.steps\ndef score(x): return features.steps.scale(x)",
    "def score(x):\n    from features.steps import scale\n    return scale(x)",
    "import features.steps as steps\nscore = (lambda s: lambda x: s.scale(x))(steps)",
]


@pytest.mark.parametrize("source", USES)
def test_the_users_modules_count_by_what_is_used_of_them(install, source):
    prints = []
    for files in (package(), package(unused=1), package(factor=3)):
        install(files)
        score = run(source)["score"]
        prints.append(fingerprint(score))
        score(1)
        assert fingerprint(score) == prints[-1]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    "body",
    [
        "return getattr(steps, name)(steps.UNUSED)",
        "return apply(steps) + steps.UNUSED",
        "return globals()[name](1)",
        "return eval(name)(1)",
        "import features.steps as local; return local.scale(1)",
        "from features import steps as local; return local.scale(1)",
    ],
)
def test_what_is_looked_up_indirectly_counts(install, body):
    source = (
        "from features import steps\nfrom features.steps import scale\n"
        f"def apply(module): return module.scale(1)\ndef score(name): {body}"
    )
    prints = set()
    for factor in (2, 3):
        install(package(factor))
        prints.add(fingerprint(run(source)["score"]))
    assert len(prints) == 2


def library(version, build, factor=2):
    record = f"features/steps.py,sha256={build},1\n../../bin/tool,sha256={factor},1\n"
    return package(factor) | {f"features-{version}.dist-info/RECORD": record}


def test_a_library_counts_by_version_and_build(install):
    prints = []
    for files in (library(1, "a"), library(1, "a", factor=3), library(2, "a"), library(1, "b")):
        install(files)
        prints.append(fingerprint(importlib.import_module("features.steps").scale))
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


def test_an_editable_install_counts_by_its_code(install):
    prints = set()
    for factor in (2, 3):
        install(package(factor) | {"features-1.dist-info/RECORD": "__editable__.features.pth,,"})
        prints.add(fingerprint(importlib.import_module("features.steps").scale))
    assert len(prints) == 2


def test_a_compiled_module_of_the_user_counts_by_its_bytes(tmp_path, monkeypatch):
    module = types.ModuleType("kernels")
    module.__file__ = str(tmp_path / "kernels.so")
    monkeypatch.setitem(sys.modules, "kernels", module)
    prints = set()
    for content in (b"old", b"new"):
        (tmp_path / "kernels.so").write_bytes(content)
        prints.add(fingerprint(module))
    assert len(prints) == 2


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier Pythons evaluate hints at once")
def test_annotations_count_beside_one_that_names_nothing():
    def made(kind):
        space = {"__name__": "__main__"}
        exec(f"class Row:\n    age: {kind}\n    other: Undefined", space)
        return fingerprint(space["Row"])

    assert made("int") == made("int") != made("str")
