"""The one error by which the booster leaves a fit to its library."""


class UnsupportedFit(Exception):
    """Says that the booster cannot promise the library's own result for a fit, and why."""
