"""Serves XGBoost's candidates. Begin with `planning`."""
