"""Implements `shmtune run`, which turns a file into a tuned model, results and a report."""

import os
from collections.abc import Sequence

from shmtune.cli.arguments import FILES_HELP, add_job_options, conflict
from shmtune.cli.console import Parser
from shmtune.cli.destination import output_folder

_DESCRIPTION = """\
Tune several kinds of model on a file, and blend the best. Print the leaders and the score to
expect, and write model.pkl, results.csv, results.json and report.html. Ctrl-C saves the best model
so far. Exits with 1 if no model came of the search, and with 2 for a wrong option or file."""

_EXAMPLES = """\
  shmtune run sales.csv --target price
  shmtune run train@12 --target churn --drop id --metric auc --time-budget 10m
  shmtune run bookings.csv --target nights --time arrival --estimator xgboost --estimator linear
  shmtune run train.svm --validation test.svm --estimator linear
  shmtune run sales.csv --target price --space space.json --strategy grid --checkpoint sales.db

a space file:
  {"max_depth": {"int": [3, 10]}, "learning_rate": {"loguniform": [0.01, 0.3]},
   "subsample": {"uniform": [0.5, 1]}, "grow_policy": ["depthwise", "lossguide"]}"""


def main(argv: Sequence[str]) -> int:
    """Check the options and the output folder, tune, and return the exit status."""
    parser = Parser("run", "FILE... --target COL", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("files", nargs="+", metavar="FILE", help=FILES_HELP)
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="default: a new folder, such as sales-tuned")
    add("--overwrite", action="store_true", help="replace the output of an earlier run")
    add("--json", action="store_true", help="print results.json instead of the leaders")
    add_job_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    if reason := conflict(arguments):
        parser.error(reason)
    # OpenMP threads that spin while they wait make the refit crawl on a machine that others use.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    inputs = [*arguments.files, *filter(None, [arguments.validation, arguments.space])]
    with (
        parser.reporting_errors(),
        output_folder(arguments.output, arguments.overwrite, *inputs) as folder,
    ):
        from shmtune.cli.tuning import tune  # only now, so that --help and mistakes are quick

        return tune(arguments, folder)
