"""Peak memory of a random XGBoost search on a pandas frame of 100,000 x 3,000 float32."""

from dataclasses import replace

import pandas as pd

import shmtune
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.bench.workloads import WORKLOADS, generated


def main():
    search = WORKLOADS["random"].search
    search = replace(search, grid={**search.grid, "n_estimators": [5, 8, 10]}, refit=False)
    X, y = generated(100_000, 3000)
    run = run_fresh([(search.build(shmtune), pd.DataFrame(X).add_prefix("x"), y)])
    outcome = run.outcomes[0]
    print(
        f"{outcome['methods']} in {outcome['seconds']:.0f} s; peak {run.peak_pss / 1e9:.2f} GB; "
        f"first progress line after {run.lines[0][0] - outcome['began']:.1f} s"
    )


if __name__ == "__main__":
    main()
