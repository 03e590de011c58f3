"""`python -m shmtune`."""

import sys

from shmtune.cli import main

if __name__ == "__main__":
    sys.exit(main())
