"""Derives a vectoriser's matrices from a tokenised corpus, down to the order of each row's entries.

A vectoriser numbers the terms as it meets them, sorts each training row by those numbers, and only
then renumbers the columns alphabetically. Sums follow that order, so it is kept here.
"""

from collections.abc import Mapping
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

from shmtune.folds.fold import Rows
from shmtune.records import no_progress
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.text.sklearn_private import check_vectoriser, give_weights
from shmtune.shortcuts.text.tokens import Corpus, tokenise

_WEIGHTING = ("norm", "use_idf", "smooth_idf", "sublinear_tf")


class Counts(NamedTuple):
    """How often each term of the training rows occurs in each row of a fold."""

    sides: dict[str, Any]  # by name; "train" is in the order of `fit_transform`
    n_documents: NDArray[np.intp]  # for each column, the training rows that have it
    terms: Rows  # for each column, its number in the corpus
    first_seen: Rows  # the columns, in the order in which the training rows bring them


def count(corpus: Corpus, rows: Mapping[str, Rows], ngram_range: tuple[int, int]) -> Counts:
    """Count the terms in each side's rows. Only those of `rows["train"]` get a column."""
    n_terms = corpus.stream.shape[1]
    found, starts = _occurrences(corpus, rows["train"], ngram_range)
    first = np.full(n_terms, len(found), np.int32)
    np.minimum.at(first, found, np.arange(len(found), dtype=np.int32))
    terms = np.flatnonzero(first < len(found))
    if not len(terms):
        raise Declined("the vocabulary is empty")
    first_seen, columns = first[terms].argsort(), np.full(n_terms, -1, np.int32)
    columns[terms[first_seen]] = np.arange(len(terms))
    tallied = _tally(columns[found], starts, len(terms))
    indices = first_seen.astype(np.int32)[tallied.indices]
    sides = {"train": sparse.csr_array((tallied.data, indices, tallied.indptr), tallied.shape)}
    columns[terms] = np.arange(len(terms))
    for side in rows.keys() - {"train"}:
        found, starts = _occurrences(corpus, rows[side], ngram_range)
        found = columns[found]
        sides[side] = _tally(*_keep(found, starts, found >= 0), len(terms))
    return Counts(sides, np.bincount(indices, minlength=len(terms)), terms, first_seen)


def _occurrences(corpus: Corpus, rows: Rows, ngram_range: tuple[int, int]) -> tuple[Any, Any]:
    """Return the rows' terms of these sizes, one after another, and where each row starts."""
    stream, (low, high) = corpus.stream[rows], ngram_range
    sizes = stream.data
    return _keep(
        stream.indices, stream.indptr, (abs(sizes) <= high) & ((sizes >= low) | (sizes < 0))
    )


def _keep(found: Any, starts: Any, wanted: NDArray[np.bool_]) -> tuple[Any, Any]:
    if wanted.all():
        return found, starts
    before = np.zeros(len(wanted) + 1, starts.dtype)
    np.cumsum(wanted, out=before[1:])
    return found[wanted], before[starts]


def _tally(columns: Any, starts: Any, n_columns: int) -> Any:
    if len(columns) >= 2**31:
        raise Declined("the rows have too many terms for 32-bit indices")
    arrays = np.ones(len(columns), np.intc), columns, starts.astype(np.int32)
    tallied = sparse.csr_array(arrays, (len(starts) - 1, n_columns))
    tallied.sum_duplicates()
    return tallied


def kept_columns(vectoriser: Any, counts: Counts) -> Rows:
    """Return the columns that `min_df`, `max_df` and `max_features` leave.

    It warns as the vectoriser's `fit` would, and raises wherever that would.
    """
    check_vectoriser(vectoriser)
    n_rows = counts.sides["train"].shape[0]
    low, high = (
        int(limit) if isinstance(limit, Integral) else limit * n_rows
        for limit in (vectoriser.min_df, vectoriser.max_df)
    )
    kept = np.flatnonzero((counts.n_documents >= low) & (counts.n_documents <= high))
    if not len(kept):
        raise Declined("min_df and max_df leave no term")
    if (most := vectoriser.max_features) is not None and len(kept) > most:
        totals = np.asarray(_as_its_own(vectoriser, counts.sides["train"]).sum(axis=0)).ravel()
        # The sort is not stable, so only the same call on the same type breaks ties the same way.
        kept = np.sort(kept[(-totals[kept]).argsort()[:most]])
    return kept


def vectorise(vectoriser: Any, counts: Counts, kept: Rows) -> dict[str, Any]:
    """Return what `fit_transform` gives for the side "train", and `transform` for the others."""
    sides = {side: _as_its_own(vectoriser, X) for side, X in counts.sides.items()}
    if len(kept) < len(counts.terms):
        sides = {side: X[:, kept] for side, X in sides.items()}
    if not isinstance(vectoriser, TfidfVectorizer):
        return sides
    weights = TfidfTransformer(**{name: getattr(vectoriser, name) for name in _WEIGHTING})
    give_weights(vectoriser, weights.fit(sides["train"]))
    return {side: weights.transform(X, copy=False) for side, X in sides.items()}


def give_vocabulary(vectoriser: Any, corpus: Corpus, counts: Counts, kept: Rows) -> None:
    """Finish the fit that `vectorise` has begun, so that the vectoriser can read documents."""
    columns = np.full(len(counts.terms), -1)
    columns[kept] = np.arange(len(kept))
    met = counts.first_seen[columns[counts.first_seen] >= 0]
    terms = map(corpus.terms().__getitem__, counts.terms[met].tolist())
    numbers = columns[met].tolist() if vectoriser.max_features is None else columns[met]
    vectoriser.vocabulary_ = dict(zip(terms, numbers, strict=True))
    vectoriser.fixed_vocabulary_ = False


def _as_its_own(vectoriser: Any, X: Any) -> Any:
    """Return a copy of some counts with the vectoriser's types."""
    values = (np.ones_like(X.data) if vectoriser.binary else X.data).astype(vectoriser.dtype)
    is_array = get_config().get("sparse_interface") == "sparray"
    kind = sparse.csr_array if is_array else sparse.csr_matrix
    return kind((values, X.indices.copy(), X.indptr.copy()), X.shape)


def are_equal(first: Any, second: Any) -> bool:
    """Tell whether two CSR matrices have the same types and entries, in the same order."""
    arrays = [(getattr(first, n), getattr(second, n)) for n in ("data", "indices", "indptr")]
    is_alike = type(first) is type(second) and first.shape == second.shape
    return is_alike and all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in arrays)


@cache
def follows_these_rules() -> bool:
    """Tell whether the installed vectorisers order entries and break ties as this file does."""
    words = np.random.default_rng(0).integers(10, 50, (24, 5))
    documents = [" ".join(map(str, row)) for row in words.tolist()]
    rows = {"train": np.arange(20), "test": np.arange(20, 24)}
    corpus = tokenise(documents, TfidfVectorizer(), (1, 2), False, no_progress)
    counts = count(corpus, rows, (1, 2))
    for limits in ({"max_df": 3}, {"max_features": 50}):
        theirs = TfidfVectorizer(ngram_range=(1, 2), **limits)
        ours = vectorise(clone(theirs), counts, kept_columns(theirs, counts))
        train = theirs.fit_transform(documents[:20])
        if not are_equal(ours["train"], train):
            return False
        if not are_equal(ours["test"], theirs.transform(documents[20:])):
            return False
    return True
