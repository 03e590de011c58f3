"""Defines the options that several commands take. Importing it loads no heavy library."""

import argparse
import math
import re
from collections.abc import Callable

DEFAULT_BUDGET = 60.0  # seconds
DEFAULT_FOLDS = 5
DEFAULT_PATIENCE = 30
STRATEGIES = ("bayes", "random", "grid", "halving", "hyperband")

# Each short name's module, classifier and regressor.
ESTIMATORS = {
    "xgboost": ("xgboost", "XGBClassifier", "XGBRegressor"),
    "lightgbm": ("lightgbm", "LGBMClassifier", "LGBMRegressor"),
    "catboost": ("catboost", "CatBoostClassifier", "CatBoostRegressor"),
    "hist-gb": (
        "sklearn.ensemble",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
    ),
    "random-forest": ("sklearn.ensemble", "RandomForestClassifier", "RandomForestRegressor"),
    "extra-trees": ("sklearn.ensemble", "ExtraTreesClassifier", "ExtraTreesRegressor"),
    "linear": ("sklearn.linear_model", "LogisticRegression", "Ridge"),
    "svm": ("sklearn.svm", "SVC", "SVR"),
    "knn": ("sklearn.neighbors", "KNeighborsClassifier", "KNeighborsRegressor"),
}

_BY_RESOURCE = ("halving", "hyperband")

FILES_HELP = "a file, a folder, a glob, or shards as train@12 or train@*"


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `run` and `plan`: data, search, machine and file format."""
    _add_data_options(parser)
    _add_search_options(parser)
    _add_machine_options(parser)
    add_file_options(parser)


def conflict(arguments: argparse.Namespace) -> str | None:
    """Return why the job's options cannot be used together, or None if they can."""
    if arguments.validation is not None and (arguments.folds or arguments.groups is not None):
        return "--validation takes the place of folds, so leave out --folds and --groups."
    if arguments.time is not None and (arguments.shuffle or arguments.validation is not None):
        other = "--shuffle" if arguments.shuffle else "--validation"
        return f"--time and {other} each say which rows to score. Leave one of them out."
    if len(set(arguments.estimator)) > 1 and (option := _for_one_family(arguments)):
        return f"{option} is for one kind of model. Give one --estimator, or leave it out."
    if arguments.distributed and not arguments.scheduler:
        return "--distributed needs a cluster: give --scheduler ADDRESS."
    if arguments.strategy == "grid" and arguments.space is None:
        return "--strategy grid needs lists of values: give --space FILE."
    if arguments.strategy in ("grid", "hyperband") and arguments.n_iter:
        return f"--strategy {arguments.strategy} sets its own number of candidates: drop --n-iter."
    return None


def estimator_names(arguments: argparse.Namespace) -> list[str]:
    """Return the estimators to tune, or none if `run` is to pick those that suit the table."""
    default = ["xgboost"] if _for_one_family(arguments) else []
    return list(dict.fromkeys(arguments.estimator)) or default


def is_blend(arguments: argparse.Namespace) -> bool:
    """Tell whether several kinds of model are tuned and blended."""
    return len(estimator_names(arguments)) != 1


def races(arguments: argparse.Namespace) -> bool:
    """Tell whether beaten candidates are dropped."""
    is_usual = arguments.strategy in ("bayes", "random")
    return is_usual if arguments.racing is None else arguments.racing


def adapts(arguments: argparse.Namespace) -> bool:
    """Tell whether early scores decide what else is fitted, so that every fold has had a say."""
    return races(arguments) or is_blend(arguments) or arguments.strategy not in ("grid", "random")


def budget_of(arguments: argparse.Namespace) -> float | None:
    """Return the seconds for the search and the final fit, or None if there is no limit."""
    is_bounded = arguments.n_iter is not None or arguments.strategy == "grid"
    return arguments.time_budget or (None if is_bounded else DEFAULT_BUDGET)


def _for_one_family(arguments: argparse.Namespace) -> str | None:
    given = {
        "--set": arguments.set,
        "--space": arguments.space is not None,
        "--distributed": arguments.distributed,
        f"--strategy {arguments.strategy}": arguments.strategy in _BY_RESOURCE,
    }
    return next((option for option, is_given in given.items() if is_given), None)


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data (COL is a name, or a position from 0)").add_argument
    add("--target", metavar="COL", help="the column to predict; svmlight needs none")
    add("--task", choices=("classification", "regression"), help="default: from the target")
    add("--drop", metavar="COL", action="append", default=[], help="leave out; repeatable")
    add("--text", metavar="COL", action="append", default=[], help="read as text; repeatable")
    add("--number", metavar="COL", action="append", default=[], help="read 007 as 7; repeatable")
    add(
        "--use",
        metavar="COL",
        action="append",
        default=[],
        help="keep, though it looks like an ID; repeatable",
    )
    add("--time", metavar="COL", help="validate on later rows; default: dates that are in order")
    add("--shuffle", action="store_true", help="the order of the rows means nothing")
    add("--groups", metavar="COL", help="rows with the same value stay in one fold")
    add("--folds", metavar="N", type=_at_least(2), help=f"default: {DEFAULT_FOLDS}")
    add("--validation", metavar="FILE", help="score on these rows instead of on folds")


def _add_search_options(parser: argparse.ArgumentParser) -> None:
    add, switch = parser.add_argument_group("search").add_argument, argparse.BooleanOptionalAction
    add(
        "--estimator",
        metavar="NAME",
        action="append",
        default=[],
        help=f"{', '.join(ESTIMATORS)}, or a path such as sklearn.svm.NuSVC; "
        "repeat it for a blend; default: a blend of those that suit the table",
    )
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="fix a parameter")
    add("--space", metavar="FILE", help="a JSON or TOML file; default: a built-in space")
    add("--strategy", choices=STRATEGIES, default="bayes", help="default: bayes")
    add("--metric", metavar="NAME", help="such as auc or mae; default: log_loss or rmse")
    add(
        "--time-budget",
        metavar="TIME",
        type=_seconds,
        help="such as 90, 10m or 2h, the final fit included; "
        f"default: {DEFAULT_BUDGET:g} s, or none with --n-iter or grid",
    )
    add("--n-iter", metavar="N", type=_at_least(1), help="the most candidates to try")
    add("--racing", action=switch, help="stop clear losers early; on for bayes and random")
    add(
        "--early-stopping-rounds",
        metavar="N",
        type=_at_least(0),
        help=f"0 turns it off; default: {DEFAULT_PATIENCE} for boosters",
    )
    add("--seed", metavar="N", type=_at_least(0, 2**31), default=0, help="default: 0")


def _add_machine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("machine").add_argument
    add("--workers", "--n-jobs", metavar="N", type=_at_least(1), help="default: as many as fit")
    add("--memory-limit", "--memory", metavar="SIZE", help="such as 8GB; default: what is free")
    add("--fit-timeout", metavar="TIME", type=_seconds, help="for one candidate on one fold")
    add(
        "--checkpoint",
        metavar="FILE",
        help="keep finished fits here; default: in the output folder",
    )
    add("--scheduler", metavar="ADDRESS", help="search on this Dask cluster")
    add("--distributed", action="store_true", help="read and train across that cluster's workers")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how a file is written, under `FileOptions`' names."""
    add = parser.add_argument_group("file format (needed only if a message asks)").add_argument
    add(
        "--format",
        metavar="NAME",
        help="csv, tsv, xlsx, json, arff, parquet, tfrecord, svmlight or npy",
    )
    add("--sheet", metavar="NAME", help="of a workbook")
    add("--header", action=argparse.BooleanOptionalAction, help="whether row 1 holds names")
    add("--delimiter", metavar="CHAR", help="between fields")
    add("--quotes", action=argparse.BooleanOptionalAction, help="whether they enclose fields")
    add("--encoding", metavar="NAME", help="default: utf-8")
    add("--missing", metavar="WORD", action="append", help="marks a missing value; repeatable")
    add("--units", metavar="SIGN", action="append", help="to take off numbers; repeatable")
    add("--decimal", metavar="CHAR", help="the decimal mark")
    add("--thousands", metavar="CHAR", help="the mark between groups of digits")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/03")
    add("--max-record-size", metavar="SIZE", help="the longest line or record to accept")


def _at_least(least: int, below: float = math.inf) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not re.fullmatch(r"[0-9]+", text) or not least <= int(text) < below:
            bounds = f"from {least}" + (f" to {below - 1}" if below < math.inf else " up")
            raise argparse.ArgumentTypeError(f"give a whole number {bounds}, not {text!r}")
        return int(text)

    return whole


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(s|m|min|h|)", text.strip().lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"give a time above 0 such as 90, 10m or 2h, not {text!r}")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)
