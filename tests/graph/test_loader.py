"""Batches against SciPy's slicing and breadth-first search, and the loader's life cycle."""

import gc
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from leaks import eventually, segments, workers
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from shmtune import share
from shmtune.graph import NeighborLoader
from shmtune.graph.budget import Budget
from shmtune.graph.graph import Graph
from shmtune.memory import parse_bytes
from shmtune.workers.process import PROCESSES


def loader(graph, nodes=range(100), **arguments):
    defaults = {"fanouts": [3, 2], "batch_size": 32, "n_jobs": 1, "random_state": 0}
    return NeighborLoader(graph, nodes, **defaults | arguments)


def contents(epoch):
    return [
        [batch.input_nodes.tolist()]
        + [(b.indptr.tolist(), b.indices.tolist(), b.data.tolist()) for b in batch.blocks]
        for batch in epoch
    ]


def size_of(batch):
    arrays = [a for b in batch.blocks for a in (b.data, b.indices, b.indptr)]
    return sum(array.nbytes for array in (batch.input_nodes, *arrays))


def check(graph, batch, fanouts):
    nodes, blocks = batch.input_nodes, batch.blocks
    assert len(set(nodes)) == len(nodes) == blocks[0].shape[1]
    assert_array_equal(nodes[: blocks[-1].shape[0]], batch.output_nodes)
    assert [b.shape[0] for b in blocks[:-1]] == [b.shape[1] for b in blocks[1:]]
    for block, fanout in zip(blocks, fanouts, strict=True):
        n_targets, n_sources = block.shape
        degrees = np.diff(graph.indptr)[nodes[:n_targets]]
        taken = degrees if fanout == -1 else np.minimum(degrees, fanout)
        assert_array_equal(np.diff(block.indptr), taken)
        edges = block.tocoo()
        assert len(set(zip(edges.row, edges.col, strict=True))) == block.nnz
        assert set(edges.col) >= set(range(n_targets, n_sources))
        if block.nnz:
            assert_array_equal(edges.data, graph[nodes[edges.row], nodes[edges.col]], strict=True)


@pytest.mark.parametrize(
    "fanouts", [[1], [15, 10, 5], [0, 4], [-1, -1], [-1, 3, -1], [2, -1, 2], [70, 200], [10**30]]
)
@pytest.mark.parametrize("batch_size", [1, 40])
def test_blocks_hold_the_right_number_of_real_and_distinct_edges(web, fanouts, batch_size):
    nodes = np.argsort(np.diff(web.indptr))[np.linspace(0, 2999, 2 * batch_size + 1).astype(int)]
    for batch in loader(web, nodes, fanouts=fanouts, batch_size=batch_size):
        check(web, batch, [min(fanout, web.nnz) for fanout in fanouts])


@pytest.mark.parametrize("hops", [1, 2, 4])
def test_full_hops_equal_breadth_first_search(web, hops):
    for batch in loader(web, range(9), fanouts=[-1] * hops, batch_size=2, n_jobs=2):
        steps = dijkstra(web, indices=batch.output_nodes, unweighted=True, min_only=True)
        for depth, block in enumerate(reversed(batch.blocks), start=1):
            reached = batch.input_nodes[: block.shape[1]]
            assert_array_equal(np.sort(reached), np.flatnonzero(steps <= depth))
            assert not (block != web[reached[: block.shape[0]]][:, reached]).nnz


def test_a_large_graph_of_equal_values_gives_right_blocks():
    rng, n_nodes = np.random.default_rng(0), 70_000
    graph = sparse.random_array((n_nodes, n_nodes), density=1e-4, rng=rng, format="csr")
    graph = 3 * (graph > 0).astype(np.int8)
    for batch_size, fanouts in [(5, [-1, 4]), (20_000, [-1, 5])]:
        (batch,) = loader(graph, range(batch_size), fanouts=fanouts, batch_size=batch_size)
        check(graph, batch, fanouts)


def test_a_seed_gives_the_same_epochs_whatever_the_workers_and_the_limit(web):
    def two_epochs(**arguments):
        epochs = loader(web, range(700), fanouts=[9, -1, 4], shuffle=True, **arguments)
        return contents(epochs), contents(epochs)

    first, second = two_epochs()
    assert first != second
    assert two_epochs(n_jobs=2) == two_epochs(n_jobs=3, memory_limit="1MB") == (first, second)
    assert two_epochs(random_state=1)[0] != first


def test_an_epoch_does_not_depend_on_how_far_the_last_one_got(web):
    whole, cut = loader(web, shuffle=True), loader(web, shuffle=True)
    list(whole), next(iter(cut))
    assert contents(whole) == contents(cut)


@pytest.mark.parametrize(
    ("count", "drop_last", "sizes"),
    [
        (70, False, [32, 32, 6]),
        (70, True, [32, 32]),
        (32, True, [32]),
        (5, True, []),
        (0, False, []),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_part_the_nodes(web, count, drop_last, sizes, shuffle):
    nodes = list(range(count))[::-1]
    epochs = loader(web, nodes, drop_last=drop_last, shuffle=shuffle)
    outputs = [batch.output_nodes.tolist() for batch in epochs]
    seen = [node for output in outputs for node in output]

    assert [len(output) for output in outputs] == sizes
    assert len(epochs) == len(sizes)
    assert len(set(seen)) == len(seen) and set(seen) <= set(nodes)
    assert (seen != nodes[: len(seen)]) == (shuffle and bool(seen))


def test_any_format_and_a_mask_serve(web):
    expected = contents(loader(web))
    wide = web.copy()
    wide.indices, wide.indptr = web.indices.astype(np.int64), web.indptr.astype(np.int64)
    for graph in (web.tocoo(), web.tocsc(), sparse.csr_matrix(web), wide, share(wide)):
        assert contents(loader(graph, np.arange(3000) < 100)) == expected


@pytest.mark.parametrize("form", ["bsr", "dia"])
def test_the_padding_of_a_format_is_no_edge(form):
    seed = sparse.csr_array([[0, 1], [1, 1]])
    graph = sparse.kron(seed, seed, format="bsr").asformat(form)
    dense = graph.toarray()
    (batch,) = loader(graph, range(4), fanouts=[-1])
    assert batch.blocks[0].nnz == np.count_nonzero(dense)
    assert_array_equal(batch.blocks[0].toarray(), dense)
    assert_array_equal(graph.toarray(), dense)


def test_a_stored_zero_is_an_edge_so_that_values_can_be_edge_ids():
    ring = sparse.csr_array((np.arange(3), [1, 2, 0], np.arange(4)))
    (batch,) = loader(ring, [0], fanouts=[1])
    assert (batch.input_nodes.tolist(), batch.blocks[0].data.tolist()) == ([0, 1], [0])


def test_a_pickle_of_a_sampled_batch_leaves_out_the_graph(web):
    (batch,) = loader(web, range(10))
    pickled = pickle.dumps(batch)
    assert len(pickled) < web.nnz / 5
    assert contents([pickle.loads(pickled)]) == contents([batch])


def test_a_graph_without_edges_gives_empty_blocks():
    (batch,) = loader(sparse.csr_array((4, 4)), [2, 0], fanouts=[-1, 3])
    assert batch.input_nodes.tolist() == [2, 0]
    assert [(block.shape, block.nnz) for block in batch.blocks] == [((2, 2), 0)] * 2


def test_a_shared_graph_is_not_copied_and_a_private_one_is_left_alone(web):
    shared = share(web)
    before = segments()
    epochs = loader(shared)
    assert segments() == before
    private = web.copy()
    other = loader(private)
    private.indices[:] = private.data[:] = 0
    assert contents(other) == contents(epochs)


def test_changing_the_nodes_of_a_batch_spoils_no_block(web):
    batch, twin = (next(iter(loader(web, fanouts=[-1, -1]))) for _ in range(2))
    batch.input_nodes[:] = batch.output_nodes[:] = 0
    assert not (batch.blocks[0] != twin.blocks[0]).nnz


def test_full_hops_cost_memory_by_nodes_until_a_block_is_asked_for():
    complete = sparse.csr_array(np.ones((1000, 1000), np.float32))
    epochs = loader(complete, [0], fanouts=[-1] * 4, memory_limit="1MB")
    list(epochs)  # loads the kernels
    tracemalloc.start()
    (batch,) = epochs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert len(batch.input_nodes) == 1000
    assert peak < complete.nnz / 10
    assert batch.blocks[-1].nnz == 1000
    with pytest.raises(MemoryError, match=r"8\.0 MB with the 1,000,000 edges of blocks\[0\]"):
        batch.blocks[0]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("limit", ["60kB", "9kB", "2kB"])
@pytest.mark.parametrize("fanouts", [[50, 50], [-1, -1, -1]])
def test_a_batch_too_large_says_its_size_and_what_would_fit(web, n_jobs, limit, fanouts):
    with pytest.raises(MemoryError, match=r"Batch \d takes [\d.]+ kB") as caught:
        contents(loader(web, fanouts=fanouts, memory_limit=limit, n_jobs=n_jobs))
    listed, size = re.search(
        r"fanouts=\[(.*)\](?: with batch_size=(\d+))?", str(caught.value)
    ).groups()
    advice = {"fanouts": list(map(int, listed.split(","))), "batch_size": int(size or 32)}
    sizes = [size_of(batch) for batch in loader(web, memory_limit=limit, **advice)]
    assert 0 < max(sizes) <= parse_bytes(limit)


def test_prefetched_batches_and_the_current_one_fit_the_limit(web):
    largest = max(size_of(batch) for batch in loader(web, range(3000), fanouts=[5, 5]))
    graph = Graph.of(web)
    aheads = [Budget(graph, (5, 5), 32, k * largest).prefetch(8) for k in range(2, 40)]
    assert all(1 <= ahead < k for k, ahead in enumerate(aheads, start=2))
    assert aheads[0] == 1 and aheads[-1] > 8


def test_leaving_a_loop_early_frees_the_workers_and_the_graph(web):
    epochs = loader(web, range(3000), n_jobs=2)
    gc.disable()
    try:
        for _ in epochs:
            assert len(PROCESSES.lent) == 2
            break
        assert len(PROCESSES.lent) == 0
    finally:
        gc.enable()
    assert eventually(lambda: not any(segments(worker.pid) for worker in workers()))
    assert len(list(epochs)) == len(epochs)


def test_killed_workers_end_the_epoch_and_the_next_one_is_whole(web):
    epochs, twin = (loader(web, range(900), n_jobs=n_jobs) for n_jobs in (2, 1))
    epoch, _ = iter(epochs), iter(twin)
    next(epoch)
    for worker in workers():
        worker.kill()
    with pytest.raises(RuntimeError, match="killed by SIGKILL"):
        list(epoch)
    assert contents(epochs) == contents(twin)


def test_two_epochs_can_run_at_once(web):
    pairs = list(zip(loader(web, n_jobs=2), loader(web, n_jobs=2), strict=True))
    assert contents(pair[0] for pair in pairs) == contents(pair[1] for pair in pairs)


def test_a_script_may_end_in_the_middle_of_an_epoch():
    code = """
from scipy.sparse import eye_array
from shmtune.graph import NeighborLoader
epoch = iter(NeighborLoader(eye_array(99), range(99), fanouts=[1], batch_size=2, n_jobs=2))
print(next(epoch))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout, done.stderr) == (0, "<Batch of 2 -> 2 nodes>\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fanouts": 5}, "fanouts is 5"),
        ({"fanouts": []}, "fanouts is"),
        ({"fanouts": {10, 5}}, "fanouts is"),
        ({"fanouts": {0: 10, 1: 5}}, "fanouts is"),
        ({"fanouts": [2, -2]}, "fanouts is"),
        ({"fanouts": [2.5]}, "fanouts is"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"memory_limit": "lots"}, "not a memory size"),
        ({"nodes": [3000]}, "holds 3000"),
        ({"nodes": [-1]}, "holds -1"),
        ({"nodes": [4, 7, 4]}, "holds 4 more than once"),
        ({"nodes": [1.0]}, "integer ids"),
        ({"nodes": [[1]]}, "integer ids"),
        ({"nodes": [True, False]}, "each of the graph's 3000 nodes"),
    ],
)
def test_a_bad_argument_is_named(web, arguments, message):
    with pytest.raises(ValueError, match=message):
        loader(web, **arguments)


def test_a_bad_graph_is_named(web):
    with pytest.raises(TypeError, match="SciPy sparse matrix, not ndarray"):
        loader(np.eye(3))
    with pytest.raises(ValueError, match="must be square"):
        loader(web[:200])
    for name, value, message in [
        ("indices", 3000, "edge to node 3000"),
        ("indices", -1, "edge to node -1"),
        ("indptr", -5, "indptr must rise"),
    ]:
        broken = web.copy()
        getattr(broken, name)[7] = value
        with pytest.raises(ValueError, match=message):
            loader(broken)


def test_the_node_classifier_learns_the_facebook_pages():
    folder = Path(os.environ.get("SHMTUNE_TEST_DATA", "missing"))
    if not folder.is_dir():
        pytest.skip("SHMTUNE_TEST_DATA names no folder of public tables")
    example = Path(__file__).parents[2] / "examples" / "node_classifier.py"
    files = [folder / f"facebook_{name}.csv.gz" for name in ("edges", "target")]
    printed = subprocess.check_output([sys.executable, example, *files, "--epochs=1"], text=True)
    alone, with_graph = map(float, re.findall(r"accuracy ([\d.]+)", printed))
    assert with_graph > max(0.85, alone + 0.03)
