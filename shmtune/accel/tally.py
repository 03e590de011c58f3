"""Counts what shmtune has served and what it has left, and says so in one line."""

import threading
from collections import Counter

from shmtune.engine.engine import Engine
from shmtune.records import UNFINISHED

_MOST_NAMED = 4


class Tally:
    """The calls since the last line. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._served, self._left = Counter[str](), Counter[str]()  # calls, by name
        self._shortcuts = Counter[str]()  # fits, by method
        self._plain = Counter[str]()  # fits, by estimator

    def note_served(self, engine: Engine) -> None:
        """Count a search or a call that is over, with its fits."""
        name, _, estimator = engine.options.title.removesuffix(")").partition("(")
        trials = (trial for store in engine.stores for trial in store.all())
        methods = Counter(trial.method for trial in trials if trial.status not in UNFINISHED)
        if methods:
            with self._lock:
                self._served[name] += 1
                self._plain[estimator] += methods.pop("plain", 0) + methods.pop("seeded", 0)
                self._shortcuts += methods

    def note_left(self, name: str) -> None:
        """Count a call that scikit-learn's own function gets."""
        with self._lock:
            self._left[name] += 1

    def take_line(self) -> str | None:
        """Return the line and begin anew, or None if there has been no call."""
        with self._lock:
            parts = {
                "served {}": _listed(self._served, "{n} × {name}"),
                "shortcuts made {}": _listed(self._shortcuts, "{n} fit(s) by {name}"),
                "no shortcut for {}": _listed(self._plain, "{n} fit(s) of {name}"),
                "left {} to scikit-learn": _listed(self._left, "{n} × {name}"),
            }
            for counts in (self._served, self._shortcuts, self._plain, self._left):
                counts.clear()
        said = "; ".join(form.format(text) for form, text in parts.items() if text)
        return f"shmtune: {said}." if said else None


def _listed(counts: Counter[str], form: str) -> str:
    common = (+counts).most_common()
    if rest := sum(n for _, n in common[_MOST_NAMED:]):
        common[_MOST_NAMED:] = [("others", rest)]
    return ", ".join(form.format(n=f"{n:,}", name=name) for name, n in common)
