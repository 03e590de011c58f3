import os
import subprocess
import sys

SCRIPT = """
import sys
from shmtune.compiled.jit import entry

@entry
def double(number):
    return 2 * number

@entry
def one_more(number):
    return double(number) + 1

print(double(2), len(double.stats.cache_hits), sys.argv[1:] and one_more(2))
"""


def test_an_entry_from_the_cache_runs_and_can_be_linked_into_a_new_one(tmp_path):
    (script := tmp_path / "kernels.py").write_text(SCRIPT)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, script], env=env) == b"4 0 []\n"
    assert subprocess.check_output([sys.executable, script, "more"], env=env) == b"4 1 5\n"
