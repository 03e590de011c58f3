"""Guesses how many terms a vectoriser finds, from a sample of the documents."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from shmtune.folds.fold import take
from shmtune.folds.sklearn_private import count_rows, take_rows

SECONDS_PER_TERM = 5e-7  # to find one occurrence in a document, and to number it
SECONDS_PER_DOCUMENT = 3e-6

_SAMPLED = 200
_WORD = re.compile(r"\w+")
_ALPHABET = 40  # characters that are common in one corpus


class Lengths(NamedTuple):
    """Of an average document. The defaults stand for documents that cannot be seen yet."""

    n_words: float = 100.0
    n_characters: float = 600.0
    are_texts: bool = True  # or lists of tokens, as far as is known

    @classmethod
    def of(cls, X: Any, column: Any = None) -> Self:
        """Measure some of the documents, which may be one column of a table."""
        if X is None:
            return cls()
        try:
            n_rows = count_rows(X)
            sample = take(X, np.arange(0, n_rows, max(1, n_rows // _SAMPLED)))
            sample = sample if column is None else take_rows(sample, column, axis=1)
            texts = [_as_text(document) for document in sample]
            n_words = sum(len(_WORD.findall(text)) for text in texts)
            return cls(n_words / len(texts), sum(map(len, texts)) / len(texts))
        except Exception:  # if X holds no documents, the vectoriser says so
            return cls(are_texts=False)

    def count_terms(self, analyzer: Any, sizes: Sequence[int]) -> float:
        """Guess the occurrences in one document."""
        is_letters = analyzer in ("char", "char_wb")
        return len(sizes) * (self.n_characters + 2 * self.n_words if is_letters else self.n_words)

    def count_distinct(self, analyzer: Any, sizes: Iterable[int], n_rows: int) -> float:
        """Guess the vocabulary of so many documents, erring on the high side."""
        n_terms = n_rows * self.count_terms(analyzer, [1])
        if analyzer in ("char", "char_wb"):
            return sum(min(n_terms, _ALPHABET ** min(size, 9)) for size in sizes)
        return sum(n_terms if size > 1 else min(n_terms, 100 * n_terms**0.6) for size in sizes)


def _as_text(document: Any) -> str:
    if isinstance(document, bytes):
        return document.decode("latin-1")
    if isinstance(document, list | tuple):
        return " ".join(document)
    return str.__str__(document)  # which raises for anything but a text
