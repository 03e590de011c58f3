"""Runs the command line in this process, on small tables with awkward columns."""

import io
import json
import os
import pickle
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from shmtune.booster.xgboost.tables import knows_pandas_frames
from shmtune.cli import main

# Grids of few rounds, on real XGBoost or the booster as the search sees fit.
SPACE = {"n_estimators": [10, 20], "max_depth": [2]}
QUICK = ("--space", "space.json", "--strategy", "grid", "--workers", "1", "--folds", "2")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def shmtune(folder, *argv):
    if not (folder / "space.json").exists():
        (folder / "space.json").write_text(json.dumps(SPACE))
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with chdir(folder), redirect_stdout(out), redirect_stderr(err), patch.dict(os.environ):
        try:
            status = main([str(word) for word in argv])
        except SystemExit as exit:
            status = exit.code
    if "XGBoost 3.1 cannot read the tables" in err.getvalue() and not knows_pandas_frames():
        pytest.skip("XGBoost 3.1 does not recognise the frames of pandas 3")
    out.seek(0)
    return Outcome(status, out.read(), err.getvalue())


def tuned(folder, *argv):
    """Run `shmtune run`, and return its results, its model and its messages."""
    status, out, err = shmtune(folder, "run", *argv, "--json")
    assert status == 0, err
    told = json.loads(out)
    return told, pickle.loads((folder / told["files"]["model.pkl"]).read_bytes()), err


def orders(n_rows=240, seed=0):
    """The town decides the verdict. The other columns are of every kind that needs care."""
    random = np.random.default_rng(seed)
    town = random.choice(["Bern", "Graz", "Lyon"], n_rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 365, n_rows), "D")
    mood = random.choice(["great", "awful"], n_rows)
    return pd.DataFrame(
        {
            "id": [f"A{seed}x{row}" for row in range(n_rows)],
            "town": town,
            "day": day.strftime("%Y-%m-%d"),
            "remark": [f"an {word} order no{row}" for row, word in enumerate(mood)],
            "weight [kg]": np.where(random.random(n_rows) < 0.1, np.nan, random.random(n_rows)),
            "paid": random.random(n_rows) < 0.5,
            "verdict": np.where(town == "Bern", "keep", "return"),
        }
    )
