"""Plans the stages that stand for the vectorisers at one fork of the pipeline shortcut's tree.

    tokenising ── counting (1, 1) ── vectorising min_df=1, each max_df ── ...
    (all folds) │                 └─ vectorising min_df=3, each max_df ── ...
                └ counting (1, 2) ── ...

What follows a vectoriser is planned by the pipeline shortcut, as behind any other step.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Integral
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from shmtune.folds.fold import Stage
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params
from shmtune.shortcuts.contract import Declined, Group, Refusal, Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.pipeline.method import Pipelined
from shmtune.shortcuts.pipeline.prefix import Needs
from shmtune.shortcuts.pipeline.repeating import is_foreign
from shmtune.shortcuts.pipeline.steps import Step, params_under
from shmtune.shortcuts.text.method import NAME, Text
from shmtune.shortcuts.text.sizes import SECONDS_PER_DOCUMENT, SECONDS_PER_TERM, Lengths
from shmtune.shortcuts.text.stages import Counting, Tokenising, Vectorising, VectorisingBranches
from shmtune.shortcuts.text.tokens import LONGEST
from shmtune.shortcuts.text.variants import ForEachVariant, OncePerMatrix

_READING = frozenset(
    {"analyzer", "decode_error", "encoding", "input", "lowercase", "preprocessor", "stop_words"}
    | {"strip_accents", "token_pattern", "tokenizer"}
)
_LIMITS = frozenset({"max_df", "max_features"})  # which often remove nothing
_KNOWN = frozenset(
    {*_READING, *_LIMITS, "binary", "dtype", "min_df", "ngram_range", "vocabulary"}
    | {"norm", "smooth_idf", "sublinear_tf", "use_idf"}
)
_MOST_VARIANTS = 8  # in one job
_PER_NAME = 200  # bytes of a term in a dict and in a list
_SECONDS_TO_COUNT, _SECONDS_TO_WEIGH, _PER_CALL = 6e-8, 3e-8, 4e-3


class Vectoriser(NamedTuple):
    """A step that can be served, with all its parameters."""

    step: Step
    params: Params
    column: Any  # that a `ColumnTransformer` gives it, or None
    reading: Hashable  # equal for those that find the same tokens in the same documents

    @property
    def ngram_range(self) -> tuple[int, int]:
        low, high = (1, 1) if callable(self.params["analyzer"]) else self.params["ngram_range"]
        return int(low), int(high)

    @property
    def sizes(self) -> range:
        return range(self.ngram_range[0], self.ngram_range[1] + 1)


class TextPlanner:
    """Serves the vectorisers among `steps`, each of which comes with its column or None.

    `X` is the data that they get their documents from, or None behind other steps.
    """

    def __init__(
        self,
        steps: Iterable[tuple[Step, Any]],
        X: Any,
        setting: Setting,
        needs: Needs,
        equality: EqualityKeys,
    ) -> None:
        self._X, self._setting, self._needs, self._equality = X, setting, needs, equality
        self._n_rows = setting.n_train * (1 + setting.train_scores) + setting.n_test
        self._served: dict[Hashable, Vectoriser] = {}
        self._refused: dict[Hashable, str] = {}
        self._stages: dict[Hashable, Stage] = {}
        self._lengths: dict[Hashable, Lengths] = {}
        alike: dict[Hashable, dict[Hashable, Vectoriser]] = defaultdict(dict)
        for step, column in steps:
            if type(step.base) in (CountVectorizer, TfidfVectorizer):
                try:
                    vectoriser = self._read(step, column)
                    alike[vectoriser.reading][self._key(step, column)] = vectoriser
                except Declined as reason:
                    self._refused[self._key(step, column)] = str(reason)
        comes_again = setting.open_ended or setting.remembers
        for reading, vectorisers in alike.items():
            stage = self._tokenising(list(vectorisers.values()))
            is_shared = len(vectorisers) > 1 or stage.for_all_folds or comes_again
            nbytes = stage.nbytes + 4 * max(map(self.nbytes, vectorisers.values()))
            if nbytes > setting.memory:
                self._refused |= dict.fromkeys(
                    vectorisers, "the word counts would not fit in memory; raise memory_limit"
                )
            elif is_shared:
                self._stages[reading] = stage
                self._served |= vectorisers

    def served(self, step: Step, column: Any = None) -> Vectoriser | None:
        return self._served.get(self._key(step, column))

    def refusals(self, step: Step, column: Any, members: Sequence[int]) -> Iterator[Refusal]:
        if reason := self._refused.get(self._key(step, column)):
            yield Refusal(tuple(members), f"{NAME}: {reason}")

    def nbytes(self, vectoriser: Vectoriser) -> int:
        """Guess the size of its matrices on one fold."""
        return int(self._n_rows * (4 + 12 * self._count_terms(vectoriser)))

    def count_columns(self, vectoriser: Vectoriser) -> int:
        """Guess the size of its vocabulary, erring on the high side."""
        analyzer, most = vectoriser.params["analyzer"], vectoriser.params["max_features"]
        lengths = self._lengths_of(vectoriser.column)
        n_terms = 1 + int(lengths.count_distinct(analyzer, vectoriser.sizes, self._setting.n_train))
        return min(n_terms, int(most)) if isinstance(most, Integral) else n_terms

    def family(self, vectoriser: Vectoriser) -> tuple[Hashable, int]:
        """Return a key for the vectorisers that may be its variants, and how many fit in a job."""
        params = {name: each for name, each in vectoriser.params.items() if name not in _LIMITS}
        kind: str = type(vectoriser.step.base).__name__
        key = vectoriser.reading, kind, self._equality.of_params(params)
        room = self._setting.memory // (16 * self.nbytes(vectoriser))
        return key, max(1, min(_MOST_VARIANTS, room))

    def stages(self, steps: Sequence[Step], last: str) -> tuple[Stage, ...]:
        """Return the stages that stand for a step of the pipeline, or for its variants."""
        first = self._served[self._key(steps[0], None)]
        key = last, *(step.key(self._equality) for step in steps)
        nbytes = len(steps) * self.nbytes(first)
        names = self._needs.estimators * self._names_bytes(first, first.sizes, self._n_rows)
        stage = Vectorising(steps, last, self._needs, key, nbytes + names, 3 * (nbytes + names))
        stage.seconds = self._seconds(first, _SECONDS_TO_WEIGH)
        stage.made_from = steps, last, self._needs.train_scores, self._needs.estimators
        return self._stages[first.reading], self._counting(first), stage

    def around(
        self, branches: Sequence[Stage], heads: Mapping[int, Vectoriser]
    ) -> tuple[Stage, ...]:
        """Return the stages of a joiner's `branches`, amid those that stand for its vectorisers."""
        served, steps = heads.values(), {number: each.step for number, each in heads.items()}
        key = tuple((number, self._key(v.step, v.column)) for number, v in heads.items())
        nbytes = sum(map(self.nbytes, served))
        stage = VectorisingBranches(steps, self._needs, key, nbytes, 3 * nbytes)
        stage.seconds = sum(self._seconds(each, _SECONDS_TO_WEIGH) for each in served)
        tokenising = (self._stages[each.reading] for each in served)
        return *tokenising, *branches, *map(self._counting, served), stage

    @staticmethod
    def named(answer: Group | Refusal) -> Group | Refusal:
        """Put this shortcut's name in the method of a pipeline's group."""
        if not (isinstance(answer, Group) and isinstance(answer.method, Pipelined)):
            return answer
        if isinstance(answer.method.inner, Text):
            return answer
        return replace(answer, method=replace(answer.method, inner=Text(answer.method.inner)))

    @staticmethod
    def for_variants(
        answers: Sequence[Group | Refusal], vectorising: Stage, members: Sequence[Sequence[int]]
    ) -> Iterator[Group | Refusal]:
        """Extend the first variant's plan to all. `members` has each one's, in the same order."""
        if len(members) == 1:
            yield from answers
            return
        places = {member: place for place, member in enumerate(members[0])}
        repeated: dict[int, Stage] = {}  # by the address of a later stage
        vectorising.seconds *= len(members)
        for answer in answers:
            everyone = tuple(own[places[member]] for own in members for member in answer.members)
            if isinstance(answer, Refusal):
                yield replace(answer, members=everyone)
                continue
            n_before = answer.stages.index(vectorising) + 1
            later = [
                repeated.setdefault(id(stage), ForEachVariant(stage, len(members)))
                for stage in answer.stages[n_before:]
            ]
            stages, cost = (*answer.stages[:n_before], *later), answer.cost * len(members)
            method = OncePerMatrix(answer.method)
            yield replace(answer, method=method, members=everyone, stages=stages, cost=cost)

    def _key(self, step: Step, column: Any) -> Hashable:
        return step.key(self._equality), self._equality.of(column)

    def _read(self, step: Step, column: Any) -> Vectoriser:
        params = step.base.get_params(deep=False)
        if unknown := (params.keys() - _KNOWN) | (step.params.keys() - params.keys()):
            raise Declined(f"it does not know the parameter {min(unknown)}")
        params |= step.params
        if params["vocabulary"] is not None:
            raise Declined("the vocabulary is fixed")
        if not (isinstance(params["input"], str) and params["input"] == "content"):
            raise Declined("the documents are in files")
        if not (callable(params["analyzer"]) or isinstance(params["analyzer"], str)):
            raise Declined("analyzer is neither a name nor a function")
        match params["ngram_range"]:
            case tuple([Integral() as low, Integral() as high]) if (
                1 <= int(low) <= int(high) <= LONGEST
            ):
                pass
            case _:
                raise Declined(f"ngram_range is not a tuple of two sizes from 1 to {LONGEST}")
        if params_under(step.path, self._setting.fit_params):
            raise Declined("the vectoriser is given a parameter of fit")
        if not (column is None or isinstance(column, str | Integral)):
            raise Declined("the vectoriser needs a single column; name it without a list")
        if not self._lengths_of(column).are_texts:
            raise Declined("a document is neither a string nor a list of strings")
        reading = self._equality.of_params({name: params[name] for name in _READING})
        return Vectoriser(step, params, column, (step.path, self._equality.of(column), reading))

    def _tokenising(self, alike: Sequence[Vectoriser]) -> Stage:
        first, setting = alike[0], self._setting
        sizes = sorted({size for each in alike for size in each.sizes})
        if first.params["analyzer"] != "word":  # the analyser finds those in between as well
            sizes = list(range(sizes[0], sizes[-1] + 1))
        n_rows = setting.n_train + setting.n_test
        # The folds of halving may hold only a small share of the documents.
        is_whole = self._X is not None and 1.5 * count_rows(self._X) < setting.n_splits * n_rows
        n_rows = count_rows(self._X) if is_whole else self._n_rows
        n_terms = self._lengths_of(first.column).count_terms(first.params["analyzer"], sizes)
        names = self._names_bytes(first, sizes, n_rows)
        nbytes = int(n_rows * (4 + 5 * n_terms)) + self._needs.estimators * names // 4
        key = first.reading, tuple(sizes), is_whole
        scratch = 3 * nbytes + names + 40 * n_rows * len(sizes)
        stage = Tokenising(
            first.step, first.column, tuple(sizes), self._needs, key, nbytes, scratch
        )
        stage.for_all_folds = is_whole
        seconds = n_rows * (SECONDS_PER_DOCUMENT + SECONDS_PER_TERM * n_terms)
        is_known = not any(is_foreign(each.params) for each in alike)
        stage.seconds = seconds / (setting.n_splits if is_whole else 1) if is_known else inf
        reading = {name: first.params[name] for name in sorted(_READING)}
        needs = self._needs.train_scores, self._needs.estimators
        stage.made_from = first.step.path, first.column, reading, tuple(sizes), is_whole, needs
        return stage

    def _counting(self, vectoriser: Vectoriser) -> Stage:
        if (key := (vectoriser.reading, vectoriser.ngram_range)) not in self._stages:
            path, analyzer = vectoriser.step.path, vectoriser.params["analyzer"]
            lengths, n_train = self._lengths_of(vectoriser.column), self._setting.n_train
            n_distinct = lengths.count_distinct(analyzer, vectoriser.sizes, n_train)
            nbytes = self.nbytes(vectoriser) + int(24 * n_distinct)
            scratch = 3 * (nbytes + self._stages[vectoriser.reading].nbytes)
            stage = self._stages[key] = Counting(path, vectoriser.ngram_range, key, nbytes, scratch)
            stage.seconds = self._seconds(vectoriser, _SECONDS_TO_COUNT)
            stage.made_from = path, vectoriser.ngram_range, self._needs.train_scores
        return self._stages[key]

    def _lengths_of(self, column: Any) -> Lengths:
        if column not in self._lengths:
            self._lengths[column] = Lengths.of(self._X, column)
        return self._lengths[column]

    def _count_terms(self, vectoriser: Vectoriser) -> float:
        lengths = self._lengths_of(vectoriser.column)
        return lengths.count_terms(vectoriser.params["analyzer"], vectoriser.sizes)

    def _names_bytes(self, vectoriser: Vectoriser, sizes: Iterable[int], n_rows: int) -> int:
        lengths = self._lengths_of(vectoriser.column)
        return int(_PER_NAME * lengths.count_distinct(vectoriser.params["analyzer"], sizes, n_rows))

    def _seconds(self, vectoriser: Vectoriser, per_term: float) -> float:
        return _PER_CALL + per_term * self._n_rows * self._count_terms(vectoriser)
