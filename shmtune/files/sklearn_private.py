"""Names the ARFF decoder that scikit-learn keeps for OpenML's files. SciPy's reads no strings."""

from sklearn.externals._arff import DENSE_GEN, ArffDecoder, ArffException

__all__ = ["DENSE_GEN", "ArffDecoder", "ArffException"]
