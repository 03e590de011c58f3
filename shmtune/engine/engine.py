"""One search's use of the machine, from its first candidate to its last score."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, cast

from shmtune.engine.checkpoint.checkpoint import Checkpoint
from shmtune.engine.checkpoint.journal import Journal
from shmtune.engine.checkpoint.resume import Resumption
from shmtune.engine.deadline import Deadline
from shmtune.engine.ledger import Ledger
from shmtune.engine.options import Options
from shmtune.engine.peaks import Peaks
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Holdings
from shmtune.engine.session import Session
from shmtune.folds.problem import Problem, Split
from shmtune.memory.usage import free_bytes
from shmtune.records import Listener


class Engine:
    """Whatever ends a search, `ledgers`, `plan` and `peaks` hold what was done."""

    def __init__(self, problem: Problem, options: Options, listener: Listener) -> None:
        self.problem, self.options, self.listener = problem, options, listener
        self.limit = options.memory_limit or (options.site.memory if options.site else free_bytes())
        self.peaks, self.holdings, self.deadline = Peaks(), Holdings(), Deadline(options)
        self.resumption: Resumption | None = None
        self.ledgers: list[Ledger] = []
        self.served: dict[str, set[int]] = defaultdict(set)  # candidates, by method
        self.plan: Plan | None = None
        self.n_resumed = 0  # fits of which the user has not yet been told
        self._session: Session | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.options.checkpoint is not None:
                checkpoint = stack.enter_context(Checkpoint(self.options.checkpoint))
                journal = Journal(checkpoint, self.problem, self.options, self.peaks.by_process)
                stack.callback(journal.close, self.peaks.by_process)
                self.resumption = Resumption(
                    checkpoint, journal, self.problem, self.options, self.listener
                )
                stack.callback(self.tell_resumed)
            stack.enter_context(self.holdings)
            stack.callback(self.rest)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def random_state(self, given: Any, key: object) -> Any:
        """`given`, or else a seed that the checkpoint keeps, so that every run draws the same."""
        return self.resumption.seed(key) if given is None and self.resumption else given

    def tell_resumed(self) -> None:
        if count := self.n_resumed:
            fits = "1 fit comes" if count == 1 else f"{count} fits come"
            self.listener.note(f"{fits} from the checkpoint.")
        self.n_resumed = 0

    def session(self, splits: Sequence[Split]) -> Session:
        """The same splits go on in the same session, with its workers, stages and carries."""
        if self._session is None or self._session.splits is not splits:
            self.rest()
            first = sum(len(ledger.candidates) for ledger in self.ledgers)
            self._session = Session(self, splits, first)
            self.ledgers.append(self._session.ledger)
        return self._session

    def aside(self) -> "Engine":
        """Return an engine on the same shared data, for fits that are no part of the results."""
        quiet = replace(self.options, on_result=None, time_budget=None)
        options = replace(quiet, racing=False, resource=None, n_later=0)
        engine = Engine(replace(self.problem, verbose=0), options, cast(Listener, _Deaf()))
        engine.holdings, engine.peaks = self.holdings, self.peaks
        return engine

    def rest(self) -> None:
        """Stop all fits and give the workers back."""
        session, self._session = self._session, None
        if session is not None:
            if plan := session.plan:
                served = {name: sorted(members) for name, members in self.served.items()}
                self.plan = replace(plan, shortcuts=served)
            session.close()


class _Deaf:
    """A listener that ignores all it is told."""

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None
