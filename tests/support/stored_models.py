"""Models and parameter stores that each release saves, for all later releases to open."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import QUICK, orders
from commands import shmtune as command

import shmtune

ROWS = np.sin(np.arange(120.0)).reshape(40, 3)
TARGETS = {
    "HogwildClassifier": np.array(["low", "mid", "high"])[ROWS.argmax(axis=1)],
    "HogwildRegressor": ROWS @ [1.0, -2.0, 0.5],
}
VALUES = [0.0, 0.75, 0.0, -2.0]


def new_orders():
    return orders(8, seed=1).drop(columns="verdict")


def predicted_by_command(model, folder):
    new_orders().to_csv(folder / "new.csv", index=False)
    answer = command(folder, "predict", model, "new.csv", "--json")
    return pd.DataFrame(json.loads(answer.out)).to_dict("list")


def store_models(folder):
    """Save them in the folder, and return what they predict."""
    store = shmtune.SharedParameterStore(len(VALUES), "float32")
    store.push(slice(None), VALUES)
    store.save(folder / "store.npy")
    (folder / "store.pkl").write_bytes(pickle.dumps(store))
    models = {
        name: getattr(shmtune, name)(n_jobs=1, random_state=0).fit(ROWS, y)
        for name, y in TARGETS.items()
    }
    (folder / "hogwild.pkl").write_bytes(pickle.dumps(models))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        orders(80).to_csv(scratch / "orders.csv", index=False)
        command(scratch, "run", "orders.csv", "--target", "verdict", *QUICK)
        (saved,) = scratch.rglob("*.pkl")
        shutil.copy(saved, folder / "model.pkl")
        by_command = predicted_by_command(saved, scratch)
    hogwild = {name: model.predict(ROWS[:5]).tolist() for name, model in models.items()}
    return {"hogwild": hogwild, "command": by_command}
