"""Exact ways to score many candidates at once, one file each."""
