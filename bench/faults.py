"""Kills or stalls random workers in many seeded searches. Usage: faults.py [SEEDS]"""

import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from chaos import survives


def main(n_seeds=200):
    warnings.simplefilter("ignore")
    outcomes = []
    for seed in range(n_seeds):
        outcomes.append(survives(seed))
        print(seed, outcomes[-1], file=sys.stderr)
    broken = sum(bool(outcome.problems) for outcome in outcomes)
    faults, lost = sum(o.n_faults for o in outcomes), sum(o.n_lost for o in outcomes)
    print(
        f"{n_seeds} searches, {faults} faults, {lost} fits lost, {broken} searches with a problem"
    )
    return broken


if __name__ == "__main__":
    sys.exit(min(1, main(*map(int, sys.argv[1:]))))
