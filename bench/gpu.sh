#!/usr/bin/env bash
# The hardware check: the GPU tests, then the benchmark with NumPy and with CuPy input. It ends
# within ten minutes, and writes to the folder $OUT (build/gpu). Arguments go to `shmtune bench`.
# Needs `pip install -e ".[gpu,test]"`.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python}
out=${OUT:-build/gpu}
mkdir -p "$out" && : > "$out/summary.txt" || exit
status=0

# step FILE DEADLINE COMMAND...: run the command until the script is DEADLINE seconds old.
step() {
    local file=$1 began=$SECONDS left=$(($2 - SECONDS)) outcome=passed
    shift 2
    # Ctrl-C's signal, on which pytest and the benchmark end the processes that they started.
    timeout --foreground --signal=INT --kill-after=10 $((left > 0 ? left : 1)) "$@" |
        tee "$out/$file"
    case $? in
        0) ;;
        124 | 137) outcome="ran out of time" status=1 ;;
        *) outcome=failed status=1 ;;
    esac
    echo "$file: $outcome after $((SECONDS - began)) s" >> "$out/summary.txt"
}

bench=("$python" -m shmtune bench --device cuda --cv 2 --json "$@")
step machine.txt 30 "$python" -m shmtune plan
step tests.txt 270 env SHMTUNE_TEST_GPU=1 "$python" -m pytest tests/backends/cuda/test_hardware.py
step numpy.json 560 "${bench[@]}"
step cupy.json 575 "${bench[@]}" --cupy
cat "$out/summary.txt"
exit "$status"
