#!/usr/bin/env bash
# Reproduces the figures in the docs: all of them, in some hours, or those of the parts named.
#
#     pip install -e ".[test]" flaml matplotlib dask-ml
#     SHMTUNE_TEST_DATA=FOLDER bench/all.sh [PART...]
#
# It needs 16 GB of memory. DGL_PYTHON, FLAML_PYTHON and AUTOGLUON_PYTHON each name a Python that has
# that peer; without one, that peer is left out.
set -uo pipefail
cd "$(dirname "$0")/.."
data=${SHMTUNE_TEST_DATA:?must name the folder of public tables}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

run() {
    echo "+ $*"
    "$@" || status=1
}

bench() {
    run python "bench/$1.py" "${@:2}"
}

part_everyday() {
    bench everyday
    bench small
    bench studies
}

part_xgboost() {
    run shmtune bench grid --peer-jobs 2
    run shmtune bench random --cv 3 --peer-jobs 2
    bench booster random-{housing,casp,adult,a9a}
    bench wrappers --rows 15000 sampler target outputs classes calibrated threshold
    bench first_use
    bench booster housing casp adult adult-categories bank-categories letter isolet a9a worst-{wide,narrow}
    run shmtune bench grid --rows 100000 --columns 3000 --cv 5 --peer-jobs 2 --grid '{
        "learning_rate": [0.1], "max_depth": [6], "subsample": [0.8], "colsample_bytree": [0.8],
        "n_estimators": [10, 20]}'
    bench large_frame
    bench kernels 15000 500 15
    bench kernels isolet housing casp adult adult-categories bank-categories letter a9a
    bench stopping
}

part_first_job() {
    bench first_job peer
    bench first_job run "$scratch/first-job"
}

part_boosters() {
    bench boosters --cv 3 lightgbm-random:{housing,casp,adult}
    bench boosters {lightgbm-grid,hist-random}:{housing,adult} catboost-grid:housing --cv 3 --peer-workers 2
    bench boosters --cv 3 --peer-workers 2 --rounds 0.2 {lightgbm-random,lightgbm-grid,hist-random}:wide
}

part_trees() {
    bench trees --cv 3 grid:adult boosting:{bank,housing}
    bench trees --cv 3 --peer-candidates 12 grid:{bank,letter,housing,casp} unseeded:bank extra:adult
    bench trees --cv 3 --peer-candidates 6 random:{adult,casp}
    bench trees tree:{adult,casp} fit memory
}

part_others() {
    run shmtune bench ridge lasso neighbours pipeline svc rounds tiny --peer-jobs 2
    run shmtune bench plain --peer-jobs -1
}

part_quality() {
    bench quality --plot quality.png
    bench automl --runs "$scratch/runs.jsonl" --flaml "${FLAML_PYTHON:-}" --autogluon "${AUTOGLUON_PYTHON:-}"
    bench racing
    bench ensembles
}

part_engine() {
    bench memory
    bench memory 4000 9.5GB
    for name in faults signals scale; do bench "$name"; done
    for name in xgboost plain tiny; do bench estimate "$name"; done
}

part_loading() {
    for step in make csv parquet scaling refusal; do bench loading "$step" "$scratch/shards"; done
}

part_clusters() {
    for name in grid wide; do bench cluster peers "$name"; done
    for name in script adult costs; do bench cluster "$name"; done
}

part_pool() {
    for name in memory speed trivial; do bench pool "$name"; done
}

part_linear() {
    local file=$scratch/wide.npz
    bench glm make "$file"
    bench glm fit "$file" --alpha 1e-4 3e-5 1e-5 1e-6
    bench glm fit "$file" --dtype float32
    bench glm fit "$file" --penalty elasticnet
    bench glm fit "$file" --who averaged one shared relay
    bench glm make "$file" --features 300000000
    bench glm fit "$file"
    bench glm a9a "$data"
    bench glm store
}

part_graph() {
    bench graph speed ours
    if [[ -n "${DGL_PYTHON:-}" ]]; then run "$DGL_PYTHON" bench/graph.py speed dgl; fi
    for name in memory huge; do bench graph "$name"; done
    run python examples/node_classifier.py "$data"/facebook_{edges,target}.csv.gz
}

(($#)) || set -- everyday xgboost first_job boosters trees others quality engine loading clusters \
    pool linear graph
for part in "$@"; do "part_$part" || status=1; done
exit $status
