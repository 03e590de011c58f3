"""Splitting, gathering, fitting and scoring one fold."""
