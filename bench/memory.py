"""Peak memory of all processes, as a multiple of the data, beside scikit-learn's.

Usage: memory.py                400 MB at 1, 2, 4 and 8 workers
       memory.py MB LIMIT       that much data on 8 workers under a memory_limit, such as 9GB
"""

import subprocess
import sys
import time

from shmtune.cli.bench.footprint import tree_pss

SEARCH = """
import sys, time
import numpy as np
from sklearn.base import BaseEstimator
from {library} import GridSearchCV

class Reader(BaseEstimator):
    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        self.total_ = X.sum()
        time.sleep(0.5)  # so that fits overlap, and the peak lasts long enough to be seen
        return self

    def score(self, X, y):
        return self.total_ + X.sum()

X = np.random.default_rng(0).random(({rows}, 1000))
search = GridSearchCV(Reader(), dict(unused=range(8)), cv=5, refit=False, **{arguments})
print(search.fit(X, X[:, 0].copy()).best_score_)
"""


def peak(library, megabytes, **arguments):
    """Bytes, and the best score."""
    rows = max(10, megabytes * 125)
    arguments |= {"progress": False} if library == "shmtune" else {}
    code = SEARCH.format(library=library, rows=rows, arguments=arguments)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        most = 0
        while process.poll() is None:
            most = max(most, tree_pss(process.pid))
            time.sleep(0.2)
        return most, float(process.stdout.read())


def multiple(library, megabytes, **arguments):
    """Above the same search on ten rows. The caller's own copy counts."""
    (large, score), (tiny, _) = (peak(library, size, **arguments) for size in (megabytes, 0))
    return (large - tiny) / (megabytes * 1e6), score


def main():
    if len(sys.argv) > 1:
        megabytes, limit = int(sys.argv[1]), sys.argv[2]
        ours, _ = multiple("shmtune", megabytes, n_jobs=8, memory_limit=limit)
        print(f"{megabytes} MB, 8 workers, memory_limit={limit}: {ours:.2f} x")
        return
    for n_jobs in (1, 2, 4, 8):
        ours, score = multiple("shmtune", 400, n_jobs=n_jobs)
        theirs, their_score = multiple("sklearn.model_selection", 400, n_jobs=n_jobs)
        assert score == their_score
        print(f"{n_jobs} workers: shmtune {ours:.2f} x, scikit-learn {theirs:.2f} x", flush=True)


if __name__ == "__main__":
    main()
