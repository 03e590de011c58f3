"""Proposes candidates from the scores so far. Begin with `search`."""

from shmtune.search.bayes.search import BayesSearchCV

__all__ = ["BayesSearchCV"]
