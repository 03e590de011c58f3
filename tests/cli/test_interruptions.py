"""What Ctrl-C and SIGTERM leave of a run, and how it resumes."""

import json
import pickle
import shlex
import signal
import sys
from pathlib import Path

import pytest
from commands import QUICK, orders, shmtune

MODULE = """
import signal, sys
from sklearn.linear_model import LogisticRegression

class Destroyed(int):
    def __del__(self):
        signal.raise_signal(self)

class Interrupted(LogisticRegression):
    def fit(self, X, y):
        sys.fits.append((self.C, len(y)))
        if number := sys.signals.get(len(sys.fits)):
            signal.raise_signal(number) if number > 0 else Destroyed(-number)
        return super().fit(X, y)
"""
ARGV = ("orders.csv", "--target", "verdict", *QUICK, "--estimator", "own_signals.Interrupted")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs nine candidates on two folds. `signals` has what a fit raises, by its number.

    A negative signal comes in a destructor.
    """
    orders().to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / "own_signals.py").write_text(MODULE)
    (tmp_path / "space.json").write_text(json.dumps({"C": list(range(1, 10))}))
    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)  # which prints
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    def run(signals, *options):
        monkeypatch.setattr(sys, "fits", [], raising=False)
        monkeypatch.setattr(sys, "signals", signals, raising=False)
        status, out, err = shmtune(tmp_path, "run", *ARGV, "--json", *options)
        told = json.loads(out)
        assert told == json.loads((tmp_path / told["files"]["results.json"]).read_text())
        return status, told, err

    yield run
    signal.signal(signal.SIGINT, previous)
    sys.modules.pop("own_signals", None)


@pytest.mark.parametrize("fit", [18, 19], ids=["in the search", "in the final fit"])
def test_ctrl_c_saves_the_best_model_so_far(run, tmp_path, fit):
    status, told, err = run({fit: signal.SIGINT})
    assert (status, told["state"], told["best"]["rank"]) == (130, "interrupted", 1)
    assert "only the best model so far" in err and told["estimate"] > told["baseline"]
    model = pickle.loads((tmp_path / told["files"]["model.pkl"]).read_bytes())
    assert told["best"]["params"]["C"] == model.estimator_[-1].C
    assert list(model.predict(orders(20, 1))) == list(orders(20, 1)["verdict"])


@pytest.mark.parametrize(
    ("signals", "code"),
    [
        ({18: signal.SIGINT, 19: signal.SIGINT}, 130),
        ({18: signal.SIGINT, 19: -signal.SIGINT}, 130),
        ({18: signal.SIGTERM}, 143),
    ],
)
def test_a_second_ctrl_c_or_sigterm_leaves_the_results_without_a_model(run, signals, code):
    status, told, err = run(signals)
    assert (status, told["state"], told["best"]["rank"]) == (code, "interrupted", 1)
    assert "there is no model" in err and told["model_params"] is None
    assert len(sys.fits) == max(signals) and "Traceback" not in err


def test_the_command_that_a_run_names_resumes_it(run, tmp_path):
    _, _, err = run({18: signal.SIGTERM})
    options = shlex.split(err.splitlines()[-1].partition("the same command with ")[2].rstrip("."))
    status, told, _ = run({}, *options)
    assert (status, Path(told["files"]["model.pkl"]).parent.name) == (0, "orders-tuned")
    assert len(told["candidates"]) == 9 and len(sys.fits) < 9


def test_an_interrupted_run_replaces_no_earlier_model(run, tmp_path):
    (earlier := tmp_path / "out/model.pkl").parent.mkdir()
    earlier.write_text("earlier")
    _, told, _ = run({18: signal.SIGINT}, "-o", "out", "--overwrite")
    assert (earlier.read_text(), Path(told["files"]["model.pkl"]).parent.name) == (
        "earlier",
        "out-2",
    )


def test_an_estimator_that_no_checkpoint_can_hold_is_tuned_without_one(tmp_path):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    (tmp_path / "own_stream.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n"
        "ROWS = (row for row in range(9))\n"
        "class Streamed(LogisticRegression):\n"
        "    def fit(self, X, y):\n"
        "        return ROWS and super().fit(X, y)\n"
    )
    (tmp_path / "space.json").write_text('{"C": [1]}')
    argv = (*ARGV[:-1], "own_stream.Streamed")
    status, _, err = shmtune(tmp_path, "run", *argv)
    assert status == 0 and "cannot be resumed" in err
    assert "Cannot fingerprint" in shmtune(tmp_path, "run", *argv, "--checkpoint", "s.db").err
