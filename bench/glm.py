"""Hogwild beside scikit-learn: `python bench/glm.py make|fit|a9a|store --help`."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import log_loss

from shmtune import HogwildClassifier, ParameterStore, SharedParameterStore

NONZEROS = 40
HELD_OUT = 200_000


class Relay(ParameterStore):
    """A user's store at its quickest: the shared one, reached only by pull and push."""

    def __init__(self, size, dtype):
        self.inner = SharedParameterStore(size, dtype)

    def pull(self, keys):
        return self.inner.pull(keys)

    def push(self, keys, deltas):
        self.inner.push(keys, deltas)


def contestants(alpha, epochs):
    common = {"loss": "log_loss", "alpha": alpha, "max_iter": epochs, "tol": None}
    return {
        "sklearn": SGDClassifier(**common, random_state=0),
        "averaged": SGDClassifier(**common, random_state=0, average=True),
        "default": HogwildClassifier(**common, random_state=0),
        "one": HogwildClassifier(**common, random_state=0, n_jobs=1),
        "shared": HogwildClassifier(**common, random_state=0, store=SharedParameterStore),
        "relay": HogwildClassifier(**common, random_state=0, store=Relay),
    }


def draw_rows(n_rows, n_features, random):
    """Distinct features per row, the one of rank r with a frequency of about 1/r."""
    ranks, repeated = np.zeros((n_rows, NONZEROS), np.int64), np.ones((n_rows, NONZEROS), bool)
    while repeated.any():
        ranks[repeated] = n_features ** random.random(repeated.sum())
        ranks.sort(axis=1)
        repeated[:, 0], repeated[:, 1:] = False, ranks[:, 1:] == ranks[:, :-1]
    margins = 0.45 * np.sin(ranks * 12345.678).sum(axis=1)
    # Scattered, as hashing would: the hot weights are not neighbours.
    features = np.sort(ranks * 2654435761 % n_features, axis=1).astype(np.int32)
    return features, random.logistic(size=n_rows) < margins


def make(args):
    random = np.random.default_rng(0)
    parts = [
        draw_rows(10_000, args.features, random) for _ in range((args.rows + HELD_OUT) // 10_000)
    ]
    features, y = map(np.concatenate, zip(*parts, strict=True))
    np.savez(args.file, features=features, y=y, n_features=args.features)


def matrix(features, n_features, dtype):
    indptr = np.arange(0, features.size + 1, NONZEROS, dtype=np.int32)
    parts = np.ones(features.size, dtype), features.ravel(), indptr
    return sparse.csr_array(parts, (len(features), n_features))


def status(name):
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])


def fit(args):
    with np.load(args.file) as saved:
        features, y, width = saved["features"], saved["y"], int(saved["n_features"])
    X, X_test = (matrix(part, width, args.dtype) for part in np.split(features, [-HELD_OUT]))
    y, y_test = np.split(y, [-HELD_OUT])
    print(f"{X.shape}, weights of {width * X.dtype.itemsize / 1e6:.0f} MB")
    HogwildClassifier().fit(X[:1000, :1000], y[:1000])  # loads the kernels
    for alpha in args.alpha:
        for name in args.who:
            model = contestants(alpha, args.epochs)[name].set_params(penalty=args.penalty)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, began = status("VmRSS"), time.perf_counter()
            model.fit(X, y)
            seconds, peak = time.perf_counter() - began, status("VmHWM") - before
            loss = log_loss(y_test, model.predict_proba(X_test))
            print(f"{name:8} alpha {alpha:g}  {seconds:6.2f} s  +{peak / 1e6:.0f} MB  {loss:.5f}")
            del model


def a9a(args):
    X, y, X_test, y_test = load_svmlight_files([args.folder / "a9a.gz", args.folder / "a9a.t.gz"])
    exact = LogisticRegression(max_iter=999).fit(X, y)
    print(f"LogisticRegression {exact.score(X_test, y_test):.2%}")
    X = sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    models = [HogwildClassifier(n_jobs=n_jobs) for n_jobs in (1, 2, 8, 32)]
    for model in (*models, SGDClassifier("log_loss")):
        scores = [
            model.set_params(random_state=seed).fit(X, y).score(X_test, y_test)
            for seed in range(10)
        ]
        print(f"{model} {min(scores):.2%} to {max(scores):.2%}")


def store(args):
    shared = SharedParameterStore(args.size, "float32")
    keys = np.random.default_rng(0).integers(args.size, size=10_000_000)
    shared.push(slice(None), 1)  # maps every page
    for name, count, call in (
        ("push by indices", len(keys), lambda: shared.push(keys, 1)),
        ("pull by indices", len(keys), lambda: shared.pull(keys)),
        ("push by slice", args.size, lambda: shared.push(slice(None), 1)),
        ("pull by slice", args.size, lambda: shared.pull(slice(None))),
    ):
        began = time.perf_counter()
        call()
        print(f"{name:16} {count / (time.perf_counter() - began) / 1e6:6.0f} million values/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    sub = {each: commands.add_parser(each.__name__) for each in (make, fit, a9a, store)}
    for function, command in sub.items():
        command.set_defaults(run=function)
    sub[make].add_argument("file", help="an .npz file to write")
    sub[make].add_argument("--features", type=int, default=30_000_000)
    sub[make].add_argument("--rows", type=int, default=1_000_000)
    sub[fit].add_argument("file", help="what `make` wrote")
    names = list(contestants(1, 1))
    sub[fit].add_argument("--who", nargs="+", choices=names, default=["sklearn", "default"])
    sub[fit].add_argument("--alpha", nargs="+", type=float, default=[1e-5])
    sub[fit].add_argument("--penalty", default="l2")
    sub[fit].add_argument("--epochs", type=int, default=10)
    sub[fit].add_argument("--dtype", default="float64")
    sub[a9a].add_argument("folder", type=Path, help="holds LIBSVM's a9a.gz and a9a.t.gz")
    sub[store].add_argument("--size", type=int, default=50_000_000)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
