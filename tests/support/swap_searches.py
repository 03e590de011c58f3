"""A pytest plugin that runs scikit-learn's own search tests on shmtune's classes."""

import pytest
import sklearn.model_selection

import shmtune

for name in ("GridSearchCV", "RandomizedSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

EXCLUDED = {}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXCLUDED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
