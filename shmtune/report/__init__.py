"""Shows a running search: events -> board -> lines of text -> terminal, notebook or log."""

from shmtune.report.ticker import watch

__all__ = ["watch"]
