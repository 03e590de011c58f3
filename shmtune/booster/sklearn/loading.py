"""Compiles the kernels of the rules of `HistGradientBoosting*` ahead of their use."""

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from shmtune.booster.sklearn.probe import Kind, agrees


def compile_kernels() -> None:
    """Compile or load every entry, by running the probes that between them call all."""
    agrees(Kind(HistGradientBoostingClassifier, "log_loss", 2, False, False, False))
    agrees(Kind(HistGradientBoostingRegressor, "absolute_error", 0, False, False, False))
