"""The settings of libraries that can change what a fit computes, such as pandas' options.

scikit-learn's own configuration travels with the problem, since its fits re-enter it.
"""

import decimal
import locale
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

Values = dict[str, Any]

_LOG_CALLBACKS = {
    "xgboost.core": "XGBRegisterLogCallback",
    "lightgbm.basic": "LGBM_RegisterLogCallback",
}


class _Library(NamedTuple):
    module: str
    read: Callable[[Any], Values]  # the values that differ from a fresh process's
    apply: Callable[[Any, Values], AbstractContextManager[Any]]
    prints: bool = False  # it decides only how values are turned into text


def library_settings(printing: bool = False) -> dict[str, Values]:
    """Return the settings of this thread that are not at their defaults, by library.

    With `printing`, those are included that decide only how values are turned into text.
    """
    return _read(name for name, library in _LIBRARIES.items() if printing or not library.prints)


def thread_settings(packages: Collection[str] = ()) -> dict[str, Values]:
    """Return those settings of this thread that a new thread of this process would lack.

    XGBoost is asked only if it is among the `packages` in use, since any call of it starts CUDA.
    """
    return _read(("numpy", "scipy", "decimal", *{"xgboost"}.intersection(packages)))


def connect_logs(packages: Collection[str]) -> None:
    """Have what boosting packages say on this thread reach Python's warnings and loggers.

    Each library arranges that only for the thread that imports it.
    """
    for module, register in _LOG_CALLBACKS.items():
        library = getattr(sys.modules.get(module), "_LIB", None)
        if module.partition(".")[0] in packages and (callback := getattr(library, "callback", 0)):
            getattr(library, register)(callback)


def _read(names: Iterable[str]) -> dict[str, Values]:
    found = {
        name: library.read(sys.modules[library.module])
        for name in names
        if (library := _LIBRARIES[name]).module in sys.modules
    }
    return {name: values for name, values in found.items() if values}


@contextmanager
def applied(settings: Mapping[str, Values]) -> Iterator[None]:
    """Put what `library_settings` returned into effect, and restore the old values afterwards."""
    with ExitStack() as stack:
        for name, values in settings.items():
            library = _LIBRARIES[name]
            stack.enter_context(library.apply(import_module(library.module), values))
        yield


def _changed(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Values:
    return {name: values[name] for name in defaults if values.get(name) != defaults[name]}


def _pandas_options(pandas: Any, printing: bool) -> Values:
    """pandas has no public list of its options, and warns when a deprecated one is read."""
    config, values = pandas._config.config, {}
    for name, option in config._registered_options.items():
        value = config._global_config
        for part in name.split("."):
            value = value[part]
        prints = name.startswith(("display.", "styler."))
        if value != option.defval and prints == printing and not name.startswith("plotting."):
            values[name] = value
    return values


def _pandas_context(pandas: Any, values: Values) -> AbstractContextManager[Any]:
    return pandas.option_context(*(each for pair in values.items() for each in pair))


def _numpy_errors(numpy: Any) -> Values:
    defaults = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
    return _changed(numpy.geterr() | {"call": numpy.geterrcall()}, defaults | {"call": None})


def _numpy_printing(numpy: Any) -> Values:
    defaults = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75}
    defaults |= {"suppress": False, "legacy": False}
    words = {"nanstr": "nan", "infstr": "inf", "sign": "-", "floatmode": "maxprec"}
    return _changed(numpy.get_printoptions(), {**defaults, **words, "formatter": None})


def _scipy_errors(special: Any) -> Values:
    errors = special.geterr()
    return _changed(errors, {name: "ignore" for name in errors if name != "memory"})


def _decimal_context(_: Any) -> Values:
    names = ("prec", "rounding", "Emin", "Emax", "clamp")
    now, default = decimal.getcontext(), decimal.DefaultContext
    values = {name: getattr(now, name) for name in names}
    return _changed(values, {name: getattr(default, name) for name in names})


def _locales(_: Any) -> Values:
    names = ("LC_COLLATE", "LC_TIME", "LC_MONETARY", "LC_NUMERIC")
    values = {name: locale.setlocale(getattr(locale, name)) for name in names}
    return _changed(values, dict.fromkeys(names, "C"))


@contextmanager
def _locale_context(_: Any, values: Values) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            category = getattr(locale, name)
            stack.callback(locale.setlocale, category, locale.setlocale(category))
            locale.setlocale(category, value)
        yield


def _one_value(
    module: str, getter: str, setter: str, is_default: Callable[[Any], bool], prints: bool = False
) -> _Library:
    """Describe a setting that a pair of functions reads and writes."""

    def read(library: Any) -> Values:
        value = getattr(library, getter)()
        return {} if is_default(value) else {"value": value}

    @contextmanager
    def apply(library: Any, values: Values) -> Iterator[None]:
        before = getattr(library, getter)()
        getattr(library, setter)(values["value"])
        try:
            yield
        finally:
            getattr(library, setter)(before)

    return _Library(module, read, apply, prints)


_LIBRARIES = {
    "pandas": _Library("pandas", lambda pd: _pandas_options(pd, False), _pandas_context),
    "pandas display": _Library(
        "pandas", lambda pd: _pandas_options(pd, True), _pandas_context, prints=True
    ),
    "numpy": _Library("numpy", _numpy_errors, lambda np, values: np.errstate(**values)),
    "numpy printing": _Library(
        "numpy", _numpy_printing, lambda np, values: np.printoptions(**values), prints=True
    ),
    "scipy": _Library("scipy.special", _scipy_errors, lambda sp, values: sp.errstate(**values)),
    "xgboost": _Library(
        "xgboost",
        lambda xgb: _changed(xgb.get_config(), {"verbosity": 1}),
        lambda xgb, values: xgb.config_context(**values),
        prints=True,
    ),
    "decimal": _Library("decimal", _decimal_context, lambda d, values: d.localcontext(**values)),
    "locale": _Library("locale", _locales, _locale_context),
    "torch": _one_value(
        "torch", "get_default_dtype", "set_default_dtype", lambda t: str(t) == "torch.float32"
    ),
    # Importing IPython raises it, and it changes no result, only whether there is one.
    "recursion": _one_value(
        "sys", "getrecursionlimit", "setrecursionlimit", lambda limit: limit <= 1000, prints=True
    ),
}
