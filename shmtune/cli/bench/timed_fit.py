"""The script that a fresh process runs to time fits: `timed_fit.py FITS OUTCOMES`.

It is run by path and imports nothing of shmtune, so the peer's process never loads it.
"""

import pickle
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any


def timed_fit(search: Any, X: Any, y: Any) -> dict[str, Any]:
    began = time.monotonic()  # one clock for all processes, on Linux
    search.fit(X, y)
    seconds = time.monotonic() - began
    return {
        "began": began,
        "seconds": seconds,
        "scores": [search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)],
        "busy_seconds": search.n_splits_
        * float(
            (search.cv_results_["mean_fit_time"] + search.cv_results_["mean_score_time"]).sum()
        ),
        "winner": int(search.best_index_),
        "methods": dict(Counter(map(str, getattr(search, "trials_", {}).get("method", ())))),
    }


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as source:
        fits = pickle.load(source)
    Path(sys.argv[2]).write_bytes(pickle.dumps([timed_fit(*fit) for fit in fits]))
