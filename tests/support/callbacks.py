"""Callbacks of scikit-learn's, which it has from 1.9."""

from importlib.util import find_spec

import numpy as np
import pytest

HAS_CALLBACKS = find_spec("sklearn.callback") is not None
needs_callbacks = pytest.mark.skipif(not HAS_CALLBACKS, reason="this scikit-learn has no callbacks")

if HAS_CALLBACKS:
    from sklearn.callback import FitCallback
else:
    FitCallback = object


class Recorder(FitCallback):
    """A scikit-learn callback that writes a line per task, from whichever process."""

    def __init__(self, path):
        self.path = path

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def _accept_sample_weight(self, hook_name):
        return False

    def on_fit_task_begin(self, estimator, context, *, X=None):
        with open(self.path, "a") as file:
            print(context.task_name, context.task_id, np.sum(X), file=file)

    def on_fit_task_end(self, estimator, context):
        with open(self.path, "a") as file:
            print("end of", context.task_name, context.task_id, file=file)
