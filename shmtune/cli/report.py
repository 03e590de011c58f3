"""Implements `shmtune report`, which writes a search's HTML report from its checkpoint."""

import os
from collections.abc import Sequence
from pathlib import Path

from shmtune.cli.console import Parser, as_json, say, show
from shmtune.cli.destination import (
    CHECKPOINT,
    OUTPUTS,
    REPORT,
    check_free,
    free_name,
    replacing,
    stem,
)

_DESCRIPTION = """\
Write the report of a search that is running, was killed or has finished, and print its leaders.
The checkpoint is only read, and a running search is not held up."""

_EXAMPLES = """\
  shmtune report sales.db
  shmtune report sales.db -o live.html --overwrite
  shmtune report sales.db --run 1 --json"""


def main(argv: Sequence[str]) -> int:
    """Write the report, print the leaders or JSON, and return the exit status."""
    parser = Parser("report", "CHECKPOINT", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="the search's checkpoint file")
    add("--run", metavar="N", type=int, help="of several in the file, from 1; default: the latest")
    add("-o", "--output", metavar="FILE", help="default: a new file, such as sales-report.html")
    add("--overwrite", action="store_true", help="replace that file")
    add("--json", action="store_true", help="print every candidate as JSON instead of the leaders")
    arguments = parser.parse_args(argv)
    given = Path(arguments.checkpoint)
    if given.name in OUTPUTS or os.path.exists(given / REPORT):
        parser.error(
            f"{given} is not a checkpoint. "
            f"Open the {REPORT} that 'shmtune run' wrote, or give the {CHECKPOINT} beside it."
        )
    with parser.reporting_errors():
        output = Path(arguments.output or f"{stem(arguments.checkpoint)}-report.html").expanduser()
        if not arguments.output and not arguments.overwrite:
            output = free_name(output)
        check_free(output, arguments.overwrite, arguments.checkpoint)
        _report(arguments.checkpoint, arguments.run, output, arguments.json)
    return 0


def _report(checkpoint: str, run: int | None, output: Path, prints_json: bool) -> None:
    from shmtune.cli import results
    from shmtune.report.html import write_html
    from shmtune.report.standings import standings_of
    from shmtune.search.reporting_checkpoint import history_in

    history = history_in(checkpoint, run)
    standings = standings_of(history)
    with replacing(output) as path:
        write_html(history, path)
    done = f"{(standings.rank > 0).sum():,} of {len(history.params):,} candidates fully scored"
    say(f"{history.title}: {history.state}, {done}.")
    for line in (*history.notices, *results.failure_lines(history)):
        say(line)
    if prints_json:
        print(
            as_json({"files": {"report.html": str(output)}} | results.summary(history, standings))
        )
    else:
        show(results.leader_lines(history, standings))
    say(f"Wrote {output}")
