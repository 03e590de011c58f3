"""The private parts of scikit-learn's vectorisers: their checks, and their TF-IDF weights."""

from typing import Any


def check_vectoriser(vectoriser: Any) -> None:
    """Raise and warn as the vectoriser's `fit` does before it reads a document."""
    if hasattr(vectoriser, "use_idf"):
        vectoriser._check_params()
    vectoriser._validate_params()
    vectoriser._warn_for_unused_params()


def give_weights(vectoriser: Any, transformer: Any) -> None:
    """Leave a fitted `TfidfTransformer` where a `TfidfVectorizer` keeps its own."""
    vectoriser._tfidf = transformer
