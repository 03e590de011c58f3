"""Passes validation rows to LightGBM under the names that the installed version takes."""

from inspect import signature

from lightgbm import LGBMModel


def lightgbm_rows(X, y):
    if "eval_X" in signature(LGBMModel.fit).parameters:
        return {"eval_X": X, "eval_y": y}
    return {"eval_set": [(X, y)]}
