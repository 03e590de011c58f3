"""Serves LightGBM's candidates. Begin with `planning`."""
