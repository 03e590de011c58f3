"""Holds LightGBM's rules."""
