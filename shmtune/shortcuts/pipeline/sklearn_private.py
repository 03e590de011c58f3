"""The private scikit-learn function by which a `ColumnTransformer` finds a branch's columns."""

from sklearn.utils._indexing import _get_column_indices as column_numbers

__all__ = ["column_numbers"]
