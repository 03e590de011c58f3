"""Stores a search's trials, for resuming, and its journal, for reports, in one file.

Begin with `resume`.
"""
