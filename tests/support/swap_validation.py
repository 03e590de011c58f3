"""A pytest plugin that runs scikit-learn's own tests of cross-validation on shmtune's functions."""

import pytest
import sklearn.model_selection

import shmtune
from shmtune.model_selection.sklearn_private import NAMES

for name in (*NAMES, "GridSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

EXCLUDED = {}


def pytest_collection_modifyitems(items):
    for item in items:
        assert all(getattr(item.module, name) is getattr(shmtune, name) for name in NAMES)
        if reason := EXCLUDED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
