"""Holds the rules of `HistGradientBoosting*`."""
