"""Implements `shmtune predict`, which applies a saved model to the rows of another file."""

import sys
from collections.abc import Sequence
from os.path import isdir
from pathlib import Path

from shmtune.cli.arguments import FILES_HELP, add_file_options
from shmtune.cli.console import Parser, say
from shmtune.cli.destination import MODEL, check_free, replacing

_DESCRIPTION = """\
Apply a model that 'shmtune run' wrote, and print CSV with one row for each row of the file.
A model is a pickle, and loading one can run any code: use only those that you trust."""

_EXAMPLES = """\
  shmtune predict sales-tuned/model.pkl new.csv
  shmtune predict churn-tuned test@4 --keep id --probabilities -o scores.csv"""

_OTHER_FORMATS = (".parquet", ".xlsx", ".xls", ".tsv", ".npy", ".gz", ".bz2", ".xz", ".zst", ".zip")


def main(argv: Sequence[str]) -> int:
    """Check the output's place, predict, write CSV or JSON, and return the exit status."""
    parser = Parser("predict", "MODEL FILE...", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("model", metavar="MODEL", help="model.pkl, or the folder that holds it")
    add("files", nargs="+", metavar="FILE", help=FILES_HELP)
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--keep", metavar="COL", action="append", default=[], help="copy this column; repeatable")
    add("-o", "--output", metavar="FILE", help=".csv or .json; default: standard output")
    add("--overwrite", action="store_true", help="replace that file")
    add("--json", action="store_true", help="one JSON object of columns instead of CSV")
    add("--memory-limit", "--memory", metavar="SIZE", help="for the data; default: what is free")
    add_file_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    with parser.reporting_errors():
        output = None if arguments.output in (None, "-") else Path(arguments.output).expanduser()
        if output is not None:
            if output.suffix.lower() in _OTHER_FORMATS:
                raise ValueError(
                    f"Cannot write {output}: predictions are CSV or JSON. "
                    f"Give --output a .csv or .json file."
                )
            model = Path(arguments.model, MODEL) if isdir(arguments.model) else arguments.model
            check_free(output, arguments.overwrite, str(model), *arguments.files)
        from shmtune.cli.predicting import predictions, write_columns

        columns = predictions(arguments)
        if output is None:
            write_columns(columns, sys.stdout, arguments.json)
            return 0
        with replacing(output) as path, path.open("w", encoding="utf-8", newline="") as file:
            write_columns(columns, file, arguments.json or output.suffix.lower() == ".json")
        say(f"Wrote {len(columns['prediction']):,} predictions to {output}")
    return 0
