"""Serves `HistGradientBoosting*` candidates. Begin with `planning`."""
