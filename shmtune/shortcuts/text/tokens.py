"""Turns documents into numbered terms, in the order in which a vectoriser would meet them.

One pass serves several values of `ngram_range`, since each term is noted with its size.
"""

import pickle
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.equality import digest_if_known
from shmtune.shortcuts.pipeline.repeating import VARIES, WRITES, is_foreign
from shmtune.shortcuts.randomness import global_state

LONGEST = 127  # n-gram, whose size must fit in a byte with its sign
_BLOCK = 512  # documents between two reports of progress
_READ_AGAIN = 256  # documents at the least, to find out whether the user's code repeats itself

Analyse = Callable[[Any], Sequence[Any]]


class Corpus(NamedTuple):
    """Each document's terms. They are numbered in alphabetical order."""

    # A row for each document, with an entry for each occurrence. Its value is the n of the n-gram,
    # negated for a whole word of `char_wb`, which also stands in for the longer n-grams.
    stream: Any
    names: NDArray[np.uint8] | None  # the pickled terms, which few readers need

    def terms(self) -> list[str]:
        assert self.names is not None
        return pickle.loads(self.names.data)


def tokenise(
    documents: Iterable[Any],
    vectoriser: Any,
    sizes: Sequence[int],
    with_names: bool,
    on_progress: ProgressCallback,
) -> Corpus:
    """Read the documents as the vectoriser would, for n-grams of each of the ascending `sizes`."""
    by_word = vectoriser.analyzer == "word"
    reader = copy(vectoriser)
    reader.ngram_range = (1, 1) if by_word else (sizes[0], sizes[-1])
    documents, analyse = list(documents), reader.build_analyzer()
    if is_foreign(vectoriser):
        analyse = _Watched(analyse, reader, documents, needs_list=by_word and sizes[-1] > 1)
    numbers: dict[str, int] = defaultdict()
    numbers.default_factory = numbers.__len__  # type: ignore[attr-defined]
    number, found, lengths = numbers.__getitem__, array("i"), array("q")
    joined = [size for size in sizes if size > 1] if by_word else []
    keeps_tokens = not by_word or sizes[0] == 1
    for start in range(0, len(documents), _BLOCK):
        on_progress(Activity.ROWS, start, len(documents))
        read = list(map(analyse, documents[start : start + _BLOCK]))
        lengths.extend(map(len, read))
        if joined:
            read = [_with_ngrams(tokens, joined, keeps_tokens) for tokens in read]
        found.fromlist(list(map(number, chain.from_iterable(read))))
    if isinstance(analyse, _Watched):
        analyse.check()
    if len(found) >= 2**31:
        raise Declined("the corpus has too many terms for 32-bit indices")
    if not all(isinstance(term, str) for term in numbers):
        raise Declined("the analyzer or tokenizer returns a token that is not a string")
    terms = sorted(numbers)
    places = np.empty(len(terms), np.int32)
    places[np.fromiter(map(number, terms), np.intp, len(terms))] = np.arange(len(terms))
    indices, counts = places[np.frombuffer(found, np.intc)], np.frombuffer(lengths, np.int64)
    if by_word:
        by_size = np.maximum(counts[:, None] + 1 - np.array(sizes), 0)
        values = np.repeat(np.tile(np.array(sizes, np.int8), len(counts)), by_size.ravel())
        counts = by_size.sum(axis=1)
    else:
        values = _sizes_of(terms, vectoriser.analyzer)[indices]
    starts = np.append(0, counts.cumsum()).astype(np.int32)
    stream = sparse.csr_array((values, indices, starts), (len(documents), len(terms)))
    return Corpus(stream, np.frombuffer(pickle.dumps(terms), np.uint8) if with_names else None)


def _with_ngrams(tokens: Sequence[str], sizes: Sequence[int], keeps_tokens: bool) -> list[str]:
    terms = list(tokens) if keeps_tokens else []
    for size in sizes:
        terms += map(" ".join, zip(*[tokens[shift:] for shift in range(size)], strict=False))
    return terms


def _sizes_of(terms: Sequence[str], analyzer: Any) -> NDArray[np.int8]:
    if callable(analyzer):
        return np.ones(len(terms), np.int8)
    sizes = np.fromiter(map(len, terms), np.int8, len(terms))
    if analyzer == "char_wb":  # which pads each word with a space on both sides
        sizes[[len(term) > 1 and term[0] == term[-1] == " " for term in terms]] *= -1
    return sizes


class _Watched:
    """An analyser with the user's code in it, which must give one answer and change nothing."""

    def __init__(
        self, analyse: Analyse, vectoriser: Any, documents: Sequence[Any], needs_list: bool
    ) -> None:
        self._analyse, self._vectoriser, self._needs_list = analyse, vectoriser, needs_list
        self._step = min(5, max(1, len(documents) // _READ_AGAIN))
        self._n_read, self._answers = 0, list[tuple[Any, int]]()
        self._before = self._state()

    def __call__(self, document: Any) -> Sequence[Any]:
        tokens = self._read(document)
        if self._n_read % self._step == 0:
            self._answers.append((document, hash(tokens)))
        self._n_read += 1
        return tokens

    def check(self) -> None:
        """Read some of the documents again, and decline unless all is as it was."""
        repeats = all(hash(self._read(each)) == first for each, first in reversed(self._answers))
        if not repeats or self._state() != self._before:
            raise Declined(VARIES)

    def _read(self, document: Any) -> tuple[Any, ...]:
        is_tokens = isinstance(document, list | tuple) and all(type(t) is str for t in document)
        if not (is_tokens or isinstance(document, str | bytes)):
            raise Declined("a document is neither a string nor a list of strings")
        given = copy(document) if is_tokens else document
        answer = self._analyse(given)
        if self._needs_list and not isinstance(answer, list | tuple):
            raise Declined("the tokenizer does not return a list; make it return one")
        tokens = tuple(answer)
        if given != document:
            raise Declined(WRITES)
        return tokens

    def _state(self) -> tuple[Any, ...]:
        return global_state(), digest_if_known(self._vectoriser)
