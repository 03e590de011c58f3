import subprocess
import sys
from pathlib import Path

import shmtune

ROOT = Path(__file__).parents[2]


def test_the_manual_builds_without_warnings_and_lists_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    reference = (tmp_path / "reference.html").read_text()
    for name in (*shmtune.__all__, "graph.NeighborLoader"):
        assert f'id="shmtune.{name}"' in reference
