"""`shmtune bench`. What scripts use of it lies beside this, in `comparison` and `search_spec`."""

from collections.abc import Sequence


def main(argv: Sequence[str]) -> int:
    from shmtune.cli.bench import command  # it imports `comparison`, which imports this package

    return command.main(argv)
