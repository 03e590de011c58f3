import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, orders, shmtune, tuned
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shmtune.cli import estimators, splitting

ORDERS = ("orders.csv", "--target", "verdict")
XGBOOST = ("--estimator", "xgboost")


@pytest.fixture
def folder(tmp_path):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    return tmp_path


def test_a_file_and_a_target_give_a_model_of_raw_rows(folder):
    told, model, err = tuned(folder, *ORDERS, *XGBOOST, "--n-iter", 2, "--workers", 1)
    assert "Classification: 'verdict' has 2 classes, 'keep', 'return'." in err
    assert "identifiers" in err and "Dates" in err and "Free text" in err
    assert (told["search"], told["metric"]) == (
        "BayesSearchCV(XGBClassifier) on orders.csv",
        "neg_log_loss",
    )
    assert (
        told["model_params"]["n_estimators"] == model.estimator_.get_booster().num_boosted_rounds()
    )
    assert told == json.loads((folder / "orders-tuned/results.json").read_text())
    assert "all booster" in (folder / "orders-tuned/report.html").read_text()
    new = orders(seed=1)
    assert list(model.predict(new.drop(columns=["verdict", "id"]))) == list(new["verdict"])


def test_scores_are_scikit_learns(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((60, 3)), columns=["a", "b", "y"])
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "space.json").write_text('{"alpha": [0.1, 100]}')
    told, _, err = tuned(tmp_path, "t.parquet", "--target", "y", "--estimator", "linear", *QUICK)
    peer = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": [0.1, 100]},
        scoring="neg_root_mean_squared_error",
        cv=KFold(2, shuffle=True, random_state=0),
    ).fit(frame[["a", "b"]], frame["y"])
    rows = pd.read_csv(tmp_path / "t-tuned/results.csv").sort_values("candidate")
    assert "Regression" in err and told["best"]["params"] == {"alpha": 100}
    assert list(rows["mean_score"]) == pytest.approx(peer.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("lightgbm", {"n_estimators": [30]}),
        ("catboost", {"n_estimators": [30], "depth": [2]}),
        ("hist-gb", {"max_iter": [20]}),
        ("random-forest", {"n_estimators": [10], "max_features": [1.0]}),
        ("linear", {"C": [10]}),
        ("sklearn.tree.DecisionTreeClassifier", {"max_depth": [2]}),
    ],
)
def test_other_estimators_cope_with_text_dates_and_missing_values(folder, name, space):
    (folder / "space.json").write_text(json.dumps(space))
    _, model, _ = tuned(folder, *ORDERS, "--estimator", name, *QUICK)
    new = orders(40, seed=1)
    assert list(model.predict(new)) == list(new["verdict"])


@pytest.mark.parametrize("strategy", ["random", "halving"])
def test_catboost_takes_aliases_and_predicts_rows_with_new_and_missing_categories(folder, strategy):
    space = {"max_depth": [1, 2], "num_trees": [27]}
    (folder / "space.json").write_text(json.dumps(space))
    options = ("--estimator", "catboost", "--set", "random_state=4", "--set", "eta=0.3")
    options += ("--early-stopping-rounds", 3, "--n-iter", 2, "--strategy", strategy)
    told, model, _ = tuned(folder, *ORDERS, *QUICK, *options)
    winner = model.estimator_[-1]
    assert (winner.random_seed_, winner.get_cat_feature_indices()) == (4, [0])
    assert winner.tree_count_ == told["model_params"]["num_trees"]
    new = orders(20, seed=1)
    new.loc[:1, "town"] = ["Oslo", None]
    new.to_csv(folder / "new.csv", index=False)
    status, out, err = shmtune(folder, "predict", told["files"]["model.pkl"], "new.csv")
    assert status == 0, err
    assert [row[0] for row in csv.reader(out.splitlines())][3:] == list(new["verdict"][2:])
    assert not (folder / "catboost_info").exists()


def test_catboost_takes_lists_and_finds_columns_by_their_numbers_in_the_file(folder):
    rows = orders()[["weight [kg]", "town", "verdict"]]
    rows.insert(0, "shop", np.arange(len(rows)) % 4)
    rows.to_csv(folder / "orders.csv", index=False)
    (folder / "space.json").write_text(json.dumps({"iterations": [5], "depth": [2]}))
    options = ("--set", "ignored_features=[0]", "--set", "cat_features=['shop']")
    options += ("--set", "class_weights=[1, 3]", "--estimator", "catboost")
    winner = tuned(folder, *ORDERS, *QUICK, *options)[1].estimator_[-1]
    assert winner.get_cat_feature_indices() == [0, 2]
    assert winner.get_all_params()["class_weights"] == [1, 3]
    assert (winner.feature_importances_[0], winner.feature_importances_.argmax()) == (0, 2)


def test_a_users_pipeline_gets_the_columns_as_they_are(folder):
    (folder / "own_pipeline.py").write_text(
        "from sklearn import compose, linear_model, pipeline, preprocessing\n"
        "def make():\n"
        "    hot = preprocessing.OneHotEncoder(categories=[['Bern', 'Graz', 'Lyon']])\n"
        "    columns = compose.make_column_transformer((hot, ['town']))\n"
        "    return pipeline.make_pipeline(columns, linear_model.LogisticRegression())\n"
    )
    told, model, _ = tuned(
        folder, *ORDERS, "--estimator", "own_pipeline:make", "--n-iter", 2, "--workers", 1
    )
    assert list(told["best"]["params"]) in (
        ["logisticregression__C"],
        ["logisticregression__alpha"],
    )
    assert list(model.predict(orders(9, 1))) == list(orders(9, 1)["verdict"])


@pytest.mark.parametrize(
    "options",
    [
        ("--strategy", "random", "--n-iter", 2, "--set", "n_estimators=20"),
        ("--strategy", "halving", "--n-iter", 3, "--set", "n_estimators=9"),
        ("--strategy", "hyperband", "--set", "n_estimators=3"),
        ("--strategy", "halving", "--n-iter", 3, "--estimator", "linear"),
        ("--strategy", "hyperband", "--estimator", "linear"),
    ],
)
def test_each_strategy_gives_a_model(folder, options):
    told, _, _ = tuned(folder, *ORDERS, "--workers", 1, "--folds", 2, *options)
    assert options[1] in told["search"].lower() and told["best"]["rank"] == 1


def test_rare_classes_are_learnt_and_rows_without_a_target_left_out(tmp_path):
    frame = orders()
    frame.loc[0, "verdict"], frame.loc[1:3, "verdict"] = "lost", None
    frame.to_csv(tmp_path / "orders.csv", index=False)
    told, model, err = tuned(tmp_path, *ORDERS, *QUICK, "--metric", "auc")
    assert "3 row(s) without a target" in err and "Too rare to score on every split: 'lost'" in err
    assert told["best"]["mean_score"] == 1
    assert list(model.classes_) == ["keep", "lost", "return"]
    assert model.predict_proba(frame).shape == (240, 3)
    assert list(model.predict(frame[4:])) == list(frame["verdict"][4:])


def test_groups_stay_in_one_fold(tmp_path):
    shop = np.repeat(np.arange(30), 8)
    price = np.random.default_rng(0).random(30)[shop]
    twin = shop + np.linspace(0, 0.01, len(shop))
    pd.DataFrame({"shop": shop, "twin": twin, "price": price}).to_csv(
        tmp_path / "t.csv", index=False
    )
    (tmp_path / "space.json").write_text('{"n_neighbors": [1]}')
    argv = ("t.csv", "--target", "price", "--estimator", "knn", "--metric", "r2", *QUICK)
    assert tuned(tmp_path, *argv, "--use", "shop")[0]["best"]["mean_score"] > 0.9
    told, model, _ = tuned(tmp_path, *argv, "--groups", "shop")
    assert told["best"]["mean_score"] < 0
    assert model.predict(pd.DataFrame({"twin": [0]})) == pytest.approx(price[0])


def test_folds_without_the_rare_rows_keep_the_other_rows_on_their_sides():
    y = np.array([0, 1, 2, 0, 1, 0, 1, 0, 1])
    folds = splitting.Splitter(y, has_classes=True, seed=0).folds(np.arange(len(y)), 2)
    kept = splitting.common_rows(y, folds)
    assert list(kept) == list(y != 2)
    for old, new in zip(folds, splitting.within(folds, kept), strict=True):
        for before, after in zip(old, new, strict=True):
            assert list(np.flatnonzero(kept)[after]) == [row for row in before if row != 2]


def test_a_validation_file_is_what_is_scored(folder):
    other = orders(50, seed=1)
    other["verdict"] = other["verdict"].map({"keep": "return", "return": "keep"})
    other[other.columns[::-1]].to_csv(folder / "other.csv", index=False)
    told, _, _ = tuned(
        folder, *ORDERS, *QUICK[:6], "--validation", "other.csv", "--metric", "accuracy"
    )
    assert (told["best"]["split_scores"], told["rows"]) == ([0], 240)


def test_no_fit_learns_the_validation_rows(folder):
    orders(900, seed=1).assign(town="Graz", verdict=["keep"] * 899 + ["return"]).to_csv(
        folder / "other.csv", index=False
    )
    argv = ("--validation", "other.csv", "--n-iter", 1, "--workers", 1, *XGBOOST)
    told, model, _ = tuned(folder, *ORDERS, *argv)
    assert list(model.predict(orders(30, 2))) == list(orders(30, 2)["verdict"])
    assert model.estimator_.get_booster().num_boosted_rounds() == told["best"]["rounds"]


@pytest.mark.parametrize(
    "options",
    [
        ("--strategy", "halving", "--n-iter", 3, "--set", "n_estimators=9"),
        ("--strategy", "hyperband", "--estimator", "linear"),
    ],
)
def test_after_validation_the_model_is_the_searchs_winner(folder, options):
    orders(50, seed=1).to_csv(folder / "other.csv", index=False)
    told, _, _ = tuned(folder, *ORDERS, "--validation", "other.csv", "--workers", 1, *options)
    assert told["model_params"] == told["best"]["params"]


def test_validation_labels_may_differ_in_case_and_a_full_stop_and_a_few_be_new(folder):
    other = orders(50, seed=1)
    other["verdict"] = other["verdict"].map({"keep": "keep.", "return": "Return"})
    other.loc[0, "verdict"] = "lost"
    other.to_csv(folder / "other.csv", index=False)
    argv = (*ORDERS, *QUICK[:6], "--validation", "other.csv", "--metric", "accuracy")
    told, _, err = tuned(folder, *argv)
    assert (told["best"]["split_scores"], told["classes"]) == ([1], ["keep", "return"])
    assert "'keep.' as 'keep'" in err and "that the training file lacks: 'lost'" in err
    other.assign(verdict=other["verdict"].str[0]).to_csv(folder / "other.csv", index=False)
    status, _, err = shmtune(folder, "run", *argv)
    assert status == 2 and "labels that the training file lacks" in err


def test_classes_that_differ_only_in_spelling_are_pointed_out(folder):
    frame = orders()
    frame.loc[:9, "verdict"] = "Keep"
    frame.to_csv(folder / "orders.csv", index=False)
    assert "'Keep', 'keep' count as different classes" in shmtune(folder, "plan", *ORDERS).err


def test_row_numbers_do_not_give_away_a_sorted_target(tmp_path):
    noise = np.random.default_rng(0).random(100)
    pd.DataFrame({"noise": noise, "y": ["a"] * 50 + ["b"] * 50}).to_csv(tmp_path / "t.csv")
    told, _, err = tuned(tmp_path, "t.csv", "--target", "y", "--metric", "accuracy", *QUICK)
    assert told["best"]["mean_score"] < 0.7 and "their own: 'Unnamed: 0'" in err


def test_shards_give_a_report_and_the_model_of_the_whole_file(folder):
    for number in range(3):
        part = orders()[80 * number : 80 * (number + 1)]
        part.to_csv(folder / f"train-{number:05}-of-00003.csv.gz", index=False)
    whole, first, _ = tuned(folder, *ORDERS, *QUICK)
    told, model, _ = tuned(folder, "train@3", *ORDERS[1:], *QUICK, "--checkpoint", "s.db")
    assert told["best"]["split_scores"] == whole["best"]["split_scores"]
    assert np.array_equal(model.predict_proba(orders()), first.predict_proba(orders()))
    reported = json.loads(shmtune(folder, "report", "s.db", "--json").out)
    assert reported["best"]["split_scores"] == whole["best"]["split_scores"]
    out = shmtune(folder, "predict", "train-tuned", "train@*", "--json").out
    assert json.loads(out)["prediction"] == list(orders()["verdict"])


def test_a_value_is_set_as_python_or_json_spells_it():
    given = ["a=(1, 2)", "b=true", "c=None", "d=.5", "e=reg:logistic", "f={0: 3}", "g=1e-3", "h="]
    expected = [(1, 2), True, None, 0.5, "reg:logistic", {0: 3}, 0.001, ""]
    assert list(estimators.fixed_values(given).values()) == expected


def test_the_default_patience_gives_way_to_candidates_that_cannot_stop(folder):
    (folder / "space.json").write_text('{"booster": ["gbtree", "dart"]}')
    assert shmtune(folder, "plan", *ORDERS, *QUICK).status == 0


def test_svmlight_needs_no_target_and_keeps_its_labels(tmp_path):
    X = (np.random.default_rng(0).random((80, 4)) < 0.5).astype(float)
    dump_svmlight_file(X, y := np.where(X[:, 1] > 0, 1, -1), str(tmp_path / "t.svm"))
    _, model, _ = tuned(tmp_path, "t.svm", *QUICK)
    assert model.predict(X).tolist() == y.tolist()
    assert shmtune(tmp_path, "predict", "t-tuned", "t.svm").out.split()[1:] == list(map(str, y))


def test_earlier_output_is_replaced_only_when_asked(folder):
    earlier = folder / "orders-tuned/model.pkl"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    status, _, err = shmtune(folder, "run", *ORDERS, *QUICK, "-o", "orders-tuned")
    assert status == 2 and "--overwrite" in err
    assert tuned(folder, *ORDERS, *QUICK)[0]["files"]["model.pkl"] == "orders-tuned-2/model.pkl"
    assert earlier.read_text() == "earlier"
    tuned(folder, *ORDERS, *QUICK, "-o", "orders-tuned", "--overwrite")
    assert earlier.read_bytes() != b"earlier"


def test_a_run_without_a_model_replaces_nothing_even_when_asked(folder):
    (folder / "out").mkdir()
    (folder / "out/model.pkl").write_text("earlier")
    argv = (*ORDERS, *QUICK, "-o", "out", "--overwrite", "--set", "subsample=7")
    assert shmtune(folder, "run", *argv).status == 1
    assert [path.read_text() for path in folder.glob("out/*")] == ["earlier"]
    assert (folder / "out-2/report.html").exists()


def test_an_input_is_never_replaced(folder):
    (folder / "orders.csv").rename(folder / "results.csv")
    status, _, err = shmtune(folder, "run", "results.csv", *ORDERS[1:], "-o", ".", "--overwrite")
    assert status == 2 and "is an input" in err


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["orders.csv", "--target", "verdcit"], "Did you mean 'verdict'?"),
        (["orders.csv"], "--target"),
        (["nothing.csv", "--target", "y"], "nothing.csv"),
        (["orders.csv", "--target", "id"], "too many for classes"),
        (["orders.csv", "--target", "day"], "dates"),
        ([*ORDERS, "--time-budgt", "5"], "Did you mean --time-budget?"),
        ([*ORDERS, "--time-budget", "0"], "above 0"),
        ([*ORDERS, "--task", "regression"], "needs numbers"),
        ([*ORDERS, "--estimator", "xgbost"], "Did you mean xgboost?"),
        ([*ORDERS, "--estimator", "no.such.Thing"], "No module named"),
        ([*ORDERS, "--estimator", "sklearn.preprocessing.StandardScaler"], "predicts"),
        ([*ORDERS, "--estimator", "sklearn.naive_bayes.GaussianNB"], "--space"),
        ([*ORDERS, "--estimator", "svm", "--metric", "log_loss"], "probabilities"),
        ([*ORDERS, "--estimator", "knn", "--early-stopping-rounds", "5"], "--early-stopping"),
        ([*ORDERS, "--metric", "acuracy"], "Did you mean accuracy?"),
        ([*ORDERS, "--metric", "rmse"], "not for classification"),
        ([*ORDERS, "--set", "max_dept=3"], "Did you mean max_depth?"),
        ([*ORDERS, "--set", "early_stopping_rounds=3"], "Use --early-stopping-rounds"),
        ([*ORDERS, "--strategy", "halving", "--set", "n_estimators=many"], "whole numbers"),
        ([*ORDERS, "--space", "nothing.json"], "No such file"),
        ([*ORDERS, "--strategy", "grid"], "--space"),
        ([*ORDERS, "--folds", "500"], "too few rows"),
        ([*ORDERS, "--groups", "twon"], "Did you mean 'town'?"),
        ([*ORDERS, "--validation", "orders.csv", "--folds", "3"], "--validation"),
        ([*ORDERS, "--memory-limit", "lots"], "not a memory size"),
        ([*ORDERS, "--checkpoint", "orders.csv"], "not a SQLite file"),
        ([*ORDERS, "--distributed"], "--scheduler"),
        ([*ORDERS, "--time", "town"], "not a date or a number"),
        ([*ORDERS, "--time", "day", "--shuffle"], "Leave one of them out"),
        ([*ORDERS, "--use", "verdict"], "is the target"),
        ([*ORDERS, *XGBOOST, "--estimator", "knn", "--set", "n_jobs=1"], "one kind of model"),
        ([*ORDERS, *XGBOOST, "--estimator", "sklearn.svm.NuSVC"], "gives none"),
        (
            [*ORDERS, *XGBOOST, "--estimator", "sklearn.naive_bayes.GaussianNB"],
            "the only --estimator",
        ),
    ],
)
def test_a_mistake_gets_a_line_or_two_and_leaves_nothing(folder, argv, words):
    status, out, err = shmtune(folder, "run", *argv, "--workers", 1)
    message = err[err.index("shmtune run: ") :]
    assert (status, out) == (2, "")
    assert words in message and message.count("\n") <= 2
    assert not list(folder.glob("*-tuned"))


def test_a_search_in_which_every_fit_fails_exits_with_the_cause_and_a_report(folder):
    (folder / "space.json").write_text('{"C": [-1]}')
    status, _, err = shmtune(folder, "run", *ORDERS, *QUICK, "--estimator", "linear")
    assert status == 1 and "The 'C' parameter" in err and "Traceback" not in err
    assert sorted(os.listdir(folder / "orders-tuned")) == [
        "checkpoint.db",
        "report.html",
        "results.csv",
        "results.json",
    ]


def test_any_other_error_of_an_estimator_gets_two_lines(folder):
    status, _, err = shmtune(folder, "run", *ORDERS, *QUICK, "--set", "callbacks=3")
    assert status == 1 and "TypeError" in err and "Traceback" not in err


def test_names_and_values_stay_text_on_screen_and_in_a_spreadsheet(tmp_path):
    target, labels = "[red]\x1b[2J';--", {"keep": "=1+1", "return": "@x\x1b]0;t\x07"}
    frame = orders()
    frame[target] = frame.pop("verdict").map(labels)
    frame.to_csv(tmp_path / "t.csv", index=False)
    values = ["=HYPERLINK(1)", "-2+3", "[bold]\x1b[31m"]
    (tmp_path / "own_label.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        "class Labelled(DummyClassifier):\n"
        "    def __init__(self, label=None):\n"
        "        super().__init__()\n"
        "        self.label = label\n"
    )
    (tmp_path / "space.json").write_text(json.dumps({"label": values}))
    argv = ("t.csv", "--target", target, "--estimator", "own_label.Labelled", *QUICK)
    status, out, err = shmtune(tmp_path, "run", *argv)
    assert status == 0 and "\x1b" not in out + err and "\x07" not in err
    assert r"[bold]\x1b[31m" in out and r"[red]\x1b[2J" in err
    with (tmp_path / "t-tuned/results.csv").open(newline="") as file:
        cells = [row["param_label"] for row in csv.DictReader(file)]
    assert cells == ["'=HYPERLINK(1)", "'-2+3", values[2]]
    predicted = shmtune(tmp_path, "predict", "t-tuned", "t.csv").out.splitlines()
    assert predicted[1].startswith("\"'@x")


def test_a_closed_pipe_and_a_full_disk_give_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "shmtune", "plan"]
        options = {"stderr": subprocess.PIPE, "env": os.environ | {"PYTHONUNBUFFERED": ""}}
        ran = [subprocess.run(command, stdout=out, **options) for out in (pipe, full)]
    assert (ran[0].returncode, ran[0].stderr) == (141, b"")
    assert (ran[1].returncode, ran[1].stderr) == (2, b"shmtune: No space left on device\n")


def test_the_bare_command_shows_its_help_and_version_its_number(tmp_path):
    status, _, err = shmtune(tmp_path)
    assert status == 2 and "predict" in err and "examples:" in err
    status, out, _ = shmtune(tmp_path, "--version")
    assert status == 0 and out.startswith("shmtune ")


def test_help_shows_examples_without_loading_a_heavy_library():
    script = (
        "import contextlib, sys; from shmtune.cli import main\n"
        "for command in ('run', 'predict', 'plan', 'report'):\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "assert 'numpy' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("examples:") == 4


@pytest.mark.parametrize(
    ("name", "target", "n_classes"),
    [
        ("adult.data.gz", "target", 2),
        ("adult_test.recordio.gz", "income", 2),
        ("bank-full.csv.gz", "y", 2),
        ("letter-recognition.data.gz", "0", 26),
        ("a9a.gz", None, 2),
        ("housing.csv.gz", "median_house_value", 0),
        ("CASP.csv.gz", "0", 0),
    ],
)
def test_public_tables_tune_as_they_are(tmp_path, name, target, n_classes):
    path = Path(os.environ.get("SHMTUNE_TEST_DATA", "nowhere"), name).absolute()
    if not path.exists():
        pytest.skip("SHMTUNE_TEST_DATA names no folder of public tables")
    (tmp_path / "space.json").write_text('{"n_estimators": [2], "max_depth": [3]}')
    test = {"adult.data.gz": "adult.test.gz", "a9a.gz": "a9a.t.gz"}.get(name)
    options = [*QUICK[:6], "--validation", path.with_name(test)] if test else QUICK
    told, _, _ = tuned(tmp_path, path, *(["--target", target] if target else []), *options)
    assert len(told["classes"] or ()) == n_classes
    assert "all booster" in (tmp_path / told["files"]["report.html"]).read_text()
    answers = shmtune(tmp_path, "predict", told["files"]["model.pkl"], path, "--json").out
    assert len(json.loads(answers)["prediction"]) == told["rows"]
