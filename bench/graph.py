"""NeighborLoader on a generated power-law graph: memory, speed beside DGL, and 2³¹ edges.

Usage: graph.py memory                   four full hops on 8 workers, checked against BFS
       graph.py speed ours N_JOBS        batches a second at fanouts [15, 10, 5]
       graph.py speed dgl WORKERS [int32|int64] [fused|unfused]
                                         the same in an environment with DGL, which needs no shmtune
       graph.py huge                     a graph of more than 2³¹ edges, in 4.3 GB
"""

import os
import sys
import threading
import time

import numpy as np
from scipy import sparse

N_NODES, N_EDGES, BATCH_SIZE, FANOUTS = 5_000_000, 100_000_000, 2048, [15, 10, 5]
EXPONENT = 2.5  # of the distribution of degrees
SPEED_BATCHES = 32


def power_law(empty):
    """A Chung-Lu graph: a node's degree, out and in, goes by its weight. Ids are shuffled."""
    rng = np.random.default_rng(0)
    power = 1 - 1 / (EXPONENT - 1)
    node_of_rank = rng.permutation(N_NODES).astype(np.int32)
    degrees = np.empty(N_NODES, np.int64)
    degrees[node_of_rank] = rng.multinomial(
        N_EDGES, np.diff(np.linspace(0, 1, N_NODES + 1) ** power)
    )
    indptr, indices = empty(N_NODES + 1, np.int32), empty(N_EDGES, np.int32)
    indptr[0], indptr[1:] = 0, np.cumsum(degrees)
    for part in np.array_split(indices, 100):
        part[:] = node_of_rank[(N_NODES * rng.random(len(part)) ** (1 / power)).astype(np.int64)]
    values = empty(N_EDGES, bool)  # the smallest that SciPy can hold, so the strictest yardstick
    values[:] = True
    return sparse.csr_array((values, indices, indptr), shape=(N_NODES, N_NODES))


def seeds(n_batches):
    return np.random.default_rng(1).choice(N_NODES, n_batches * BATCH_SIZE, replace=False)


def breadth_first(graph, nodes, hops):
    seen = np.zeros(N_NODES, bool)
    seen[nodes] = True
    for _ in range(hops):
        before = seen.copy()
        seen[graph[nodes].indices] = True
        nodes = np.flatnonzero(seen & ~before)
    return np.flatnonzero(seen)


def memory(n_batches=32):
    from shmtune import share
    from shmtune.cli.footprint import tree_pss
    from shmtune.graph import NeighborLoader
    from shmtune.memory import empty

    def loader(graph, nodes, batch_size):
        return NeighborLoader(graph, nodes, fanouts=[-1] * 4, batch_size=batch_size, n_jobs=8)

    # Idle workers have loaded the kernels, for the same types as below.
    tiny = sparse.eye_array(N_NODES // 50, format="csr")
    for _ in loader(share(tiny), range(64), 1):
        pass
    time.sleep(2)
    idle = tree_pss(os.getpid())
    graph = power_law(empty)
    size = sum(array.nbytes for array in (graph.data, graph.indices, graph.indptr))
    peak, over = 0, threading.Event()

    def watch():
        nonlocal peak
        while not over.wait(0.02):
            peak = max(peak, tree_pss(os.getpid()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    epochs, start = loader(graph, seeds(n_batches), BATCH_SIZE), time.perf_counter()
    reached = [len(batch.input_nodes) for batch in epochs]
    seconds = time.perf_counter() - start
    over.set()
    watcher.join()
    print(f"graph {size / 1e6:.0f} MB, largest degree {np.diff(graph.indptr).max():,}")
    print(f"{n_batches} batches of {np.mean(reached):,.0f} nodes in {seconds:.1f} s")
    print(f"idle {idle / 1e6:.0f} MB, peak {peak / 1e6:.0f} MB: {(peak - idle) / size:.2f}× graph")
    for batch in epochs:
        expected = breadth_first(graph, batch.output_nodes, 4)
        assert np.array_equal(np.sort(batch.input_nodes), expected)
    print("every batch equals breadth-first search")


def ours(graph, nodes, n_jobs):
    from shmtune.graph import NeighborLoader

    loader = NeighborLoader(
        graph, nodes, fanouts=FANOUTS, batch_size=BATCH_SIZE, shuffle=True, n_jobs=n_jobs
    )
    return lambda: [(len(b.input_nodes), sum(block.nnz for block in b.blocks)) for b in loader]


def dgl(graph, nodes, workers, ids="int64", kernel="fused"):
    import dgl
    import torch

    def tensor(array):
        return torch.from_numpy(array.astype(ids, copy=False))

    # DGL samples the edges into a node, so our rows are its columns.
    parts = tensor(graph.indptr), tensor(graph.indices), tensor(np.empty(0))
    loader = dgl.dataloading.DataLoader(
        dgl.graph(("csc", parts), num_nodes=N_NODES).formats("csc"),
        tensor(nodes),
        dgl.dataloading.NeighborSampler(FANOUTS, fused=kernel == "fused"),
        batch_size=BATCH_SIZE,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    return lambda: [(len(ins), sum(b.num_edges() for b in blocks)) for ins, _, blocks in loader]


def speed(library, workers, *options):
    make = {"ours": ours, "dgl": dgl}[library]
    epoch = make(power_law(np.empty), seeds(SPEED_BATCHES), int(workers), *options)
    rates = []
    for _ in range(4):
        start = time.perf_counter()
        sizes = epoch()
        rates.append(len(sizes) / (time.perf_counter() - start))
    nodes, edges = np.mean(sizes, axis=0)
    print(
        f"{library} {workers}: {np.median(rates[1:]):.1f} batches/s (first epoch {rates[0]:.1f}, "
        f"then {min(rates[1:]):.1f} to {max(rates[1:]):.1f}), {nodes:.0f} nodes, {edges:.0f} edges"
    )


def huge():
    """Node 0 has 2³¹ loops, on pages that are never written. A ring of nodes comes after them."""
    from shmtune.graph import NeighborLoader

    n_nodes, loops = 1000, 2**31
    indices = np.zeros(loops + n_nodes - 1, np.int64)
    indices[loops:] = np.roll(np.arange(1, n_nodes), -1)
    indptr = np.r_[0, loops + np.arange(n_nodes)]
    values = np.broadcast_to(True, len(indices))
    graph = sparse.csr_array((values, indices, indptr), shape=(n_nodes, n_nodes))
    loader = NeighborLoader(graph, [0, 5, 999], fanouts=[-1, 3], batch_size=1, n_jobs=2)
    found = [(batch.input_nodes.tolist(), batch.blocks[1].nnz) for batch in loader]
    assert found == [([0], 3), ([5, 6, 7], 1), ([999, 1, 2], 1)], found
    print(f"{graph.nnz:,} edges: right")


if __name__ == "__main__":
    {"memory": memory, "speed": speed, "huge": huge}[sys.argv[1]](*sys.argv[2:])
