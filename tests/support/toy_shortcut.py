"""A shortcut for `Trouble` whose stage and method fail on demand, to test the engine alone."""

import os
from dataclasses import dataclass

import numpy as np
from troubles import Trouble

from shmtune.folds.fold import Stage
from shmtune.memory import empty
from shmtune.shortcuts.contract import Declined, Fitted, Group, Method


def misbehave(fault, here):
    where, _, how = (fault or "").partition(":")
    if where == here and how == "decline":
        raise Declined("as asked")
    if where == here:
        getattr(Trouble(), f"_{how}")(None)


class Sums(Stage):
    """Each part sums one column, and leaves a file to show that it ran."""

    label, key, n_parts = "summing", "sums", 2

    def __init__(self, fault, folder, nbytes):
        self.fault, self.folder, self.nbytes = fault, folder, nbytes

    def make(self, fold, on_progress):
        misbehave(self.fault, "make")
        (self.folder / f"made-{fold.test[0]}-{os.urandom(4).hex()}").touch()
        return empty((self.nbytes // 8,), np.float64)

    def fill(self, made, part, fold, on_progress):
        if part:
            misbehave(self.fault, "fill")
        made[part] = fold.data.X[fold.train, part].sum()


@dataclass(frozen=True)
class Toy(Method):
    fault: str | None
    name = "toy"

    def fit(self, estimators, fold, on_progress):
        for position, estimator in enumerate(estimators):
            if position:
                misbehave(self.fault, "fit")
            estimator.mean_ = fold.derived[:2].sum() / (2 * len(fold.train))
            yield Fitted(position, estimator)


def toy_shortcut(folder, fault=None, nbytes=16):
    def shortcut(candidates, setting):
        stages = (Sums(fault, folder, nbytes),)
        for first in range(0, len(candidates), 2):
            members = tuple(candidate.index for candidate in candidates[first : first + 2])
            yield Group(Toy(fault), members, stages, slices_X=False)

    return shortcut
