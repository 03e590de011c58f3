"""The parameters that scikit-learn's estimators read only under some settings of the others."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

from shmtune.estimators import Adapter, SearchFacts
from shmtune.estimators.effects import is_inside, is_number, is_one_of, is_whole
from shmtune.records import Params

Settings = Mapping[str, tuple[str | bool | None, ...]]


class Rule(NamedTuple):
    """Says of one parameter when it is not read."""

    accepts: Callable[
        [Any], bool
    ]  # values that raise nothing, and that all bring the same warnings
    unread_under: Settings  # any one of these values is enough


class RulesAdapter(Adapter):
    """Describes an estimator that differs from the default only in its table of rules."""

    conditional: ClassVar[Mapping[str, Rule]]

    def without_effect(self, base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, rule in self.conditional.items():
            for other, values in rule.unread_under.items():
                is_unread = other in params and is_one_of(params[other], *values)
                if is_unread and name in params and rule.accepts(params[name]):
                    found.setdefault(name, f"{other} is {params[other]!r}")
        return found


_is_real = partial(is_number, low=float("-inf"))
_is_share = partial(is_number, high=1)
_is_part = partial(is_inside, high=1)
_is_count = partial(is_whole, low=1)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


class SVMAdapter(RulesAdapter):
    """Describes libsvm's estimators."""

    classes = ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM")
    conditional: ClassVar = {
        "gamma": Rule(
            lambda value: is_number(value) or is_one_of(value, "scale", "auto"),
            {"kernel": ("linear", "precomputed")},
        ),
        "degree": Rule(is_whole, {"kernel": ("linear", "precomputed", "rbf", "sigmoid")}),
        "coef0": Rule(_is_real, {"kernel": ("linear", "precomputed", "rbf")}),
    }


class KernelRidgeAdapter(RulesAdapter):
    """Describes ridge regression on a kernel."""

    classes = ("KernelRidge",)
    conditional: ClassVar = {
        "gamma": Rule(
            lambda value: value is None or is_number(value), {"kernel": ("linear", "cosine")}
        ),
        "degree": Rule(is_number, {"kernel": ("linear", "cosine", "rbf", "laplacian", "sigmoid")}),
        "coef0": Rule(_is_real, {"kernel": ("linear", "cosine", "rbf", "laplacian")}),
    }


class NeighboursAdapter(RulesAdapter):
    """Describes the estimators that predict from a row's neighbours."""

    classes = (
        *("KNeighborsClassifier", "KNeighborsRegressor"),
        *("RadiusNeighborsClassifier", "RadiusNeighborsRegressor"),
    )
    conditional: ClassVar = {
        "p": Rule(
            is_inside,
            {"metric": ("euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "cosine")},
        ),
        "leaf_size": Rule(_is_count, {"algorithm": ("brute",)}),
    }


class LogisticAdapter(RulesAdapter):
    """Describes logistic regression. It warns otherwise at an `l1_ratio` of 0 or 1, or a C of 1."""

    classes = ("LogisticRegression",)
    conditional: ClassVar = {
        "C": Rule(lambda value: is_inside(value) and value != 1, {"penalty": (None,)}),
        "l1_ratio": Rule(_is_part, {"penalty": ("l1", "l2", None)}),
        "intercept_scaling": Rule(
            is_inside, {"solver": ("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")}
        ),
    }

    def set_threads(self, model: Any, n_threads: int) -> None:
        """Leave `n_jobs` alone. It speeds up no usual fit, and may bring a warning."""


class SGDAdapter(RulesAdapter):
    """Describes the linear models that are fitted by stochastic gradient descent."""

    classes = ("SGDClassifier", "SGDRegressor")
    conditional: ClassVar = {
        "l1_ratio": Rule(_is_share, {"penalty": ("l1", "l2", None)}),
        "eta0": Rule(is_inside, {"learning_rate": ("optimal",)}),
        "power_t": Rule(is_number, {"learning_rate": ("optimal", "constant", "adaptive")}),
        "epsilon": Rule(
            is_number,
            {
                "loss": (
                    *("hinge", "squared_hinge", "log_loss", "modified_huber"),
                    *("perceptron", "squared_error"),
                )
            },
        ),
        "validation_fraction": Rule(_is_part, {"early_stopping": (False,)}),
    }


class PerceptronAdapter(RulesAdapter):
    """Describes the perceptron, which has no penalty by default."""

    classes = ("Perceptron",)
    conditional: ClassVar = {
        "alpha": Rule(is_number, {"penalty": (None,)}),
        "l1_ratio": SGDAdapter.conditional["l1_ratio"],
        "validation_fraction": SGDAdapter.conditional["validation_fraction"],
    }


class MLPAdapter(RulesAdapter):
    """Describes the neural networks, each of whose solvers has parameters of its own."""

    _NO_SGD: ClassVar[Settings] = {"solver": ("adam", "lbfgs")}
    _NO_ADAM: ClassVar[Settings] = {"solver": ("sgd", "lbfgs")}
    _LBFGS: ClassVar[Settings] = {"solver": ("lbfgs",)}

    classes = ("MLPClassifier", "MLPRegressor")
    conditional: ClassVar = {
        "learning_rate": Rule(
            lambda value: is_one_of(value, "constant", "invscaling", "adaptive"), _NO_SGD
        ),
        "power_t": Rule(is_number, {**_NO_SGD, "learning_rate": ("constant", "adaptive")}),
        "momentum": Rule(_is_share, _NO_SGD),
        "nesterovs_momentum": Rule(_is_flag, _NO_SGD),
        "beta_1": Rule(_is_part, _NO_ADAM),
        "beta_2": Rule(_is_part, _NO_ADAM),
        "epsilon": Rule(is_inside, _NO_ADAM),
        "learning_rate_init": Rule(is_inside, _LBFGS),
        "batch_size": Rule(lambda value: _is_count(value) or is_one_of(value, "auto"), _LBFGS),
        "shuffle": Rule(_is_flag, _LBFGS),
        "early_stopping": Rule(_is_flag, _LBFGS),
        "n_iter_no_change": Rule(_is_count, _LBFGS),
        "validation_fraction": Rule(_is_part, {**_LBFGS, "early_stopping": (False,)}),
        "max_fun": Rule(_is_count, {"solver": ("sgd", "adam")}),
    }


ADAPTERS = (
    SVMAdapter(),
    KernelRidgeAdapter(),
    NeighboursAdapter(),
    LogisticAdapter(),
    SGDAdapter(),
    PerceptronAdapter(),
    MLPAdapter(),
)
