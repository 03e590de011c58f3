"""The shortcut for `LogisticRegression`, whose solvers are in `shmtune.logistic`."""
