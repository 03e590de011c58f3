"""The C stress test under ThreadSanitizer, which must also object to each weakened ordering."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[2] / "native"
RING = (NATIVE / "ring.c").read_text()

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def stress(ring_source, folder):
    (folder / "ring.c").write_text(ring_source)
    flags = [
        "-std=c11",
        "-O1",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsanitize=thread",
        "-pthread",
    ]
    sources = ["ring.c", NATIVE / "ring_stress.c"]
    subprocess.run(["cc", *flags, f"-I{NATIVE}", *sources], cwd=folder, check=True)
    # Older sanitizers cannot lay out their shadow memory under a new kernel's random addresses.
    fixed = ["setarch", "--addr-no-randomize"]
    if subprocess.run([*fixed, "true"], capture_output=True).returncode:
        fixed = []
    env = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
    return subprocess.run(
        [*fixed, folder / "a.out"], env=env, capture_output=True, text=True, timeout=120
    )


def test_the_ring_has_no_data_race(tmp_path):
    done = stress(RING, tmp_path)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "204800 records intact\n")


@pytest.mark.parametrize(
    "atomic",
    [
        "head, memory_order_acquire",
        "tail, memory_order_acquire",
        "head + 1, memory_order_release",
        "tail + 1, memory_order_release",
    ],
)
def test_each_ordering_is_needed(atomic, tmp_path):
    assert RING.count(atomic) == 1
    weakened = RING.replace(atomic, atomic.rpartition("_")[0] + "_relaxed")
    assert "ThreadSanitizer: data race" in stress(weakened, tmp_path).stderr
