#!/usr/bin/env bash
# On a machine with a GPU: runs every GPU test, then the benchmark with NumPy and with CuPy input.
# Arguments go to `shmtune bench`. Needs `pip install -e ".[gpu,test]"`.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python}

status=0
SHMTUNE_TEST_GPU=1 "$python" -m pytest tests/backends/cuda/test_hardware.py || status=1
"$python" -m shmtune bench --device cuda "$@" || status=1
"$python" -m shmtune bench --device cuda --cupy "$@" || status=1
exit "$status"
