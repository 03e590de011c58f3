"""NeighborLoader on a generated power-law graph: memory, speed beside DGL, and 2³¹ edges.

Usage: graph.py memory        four full hops on 8 workers, checked against breadth-first search
       graph.py speed ours    batches a second at fanouts [15, 10, 5]
       graph.py speed dgl     the same for DGL's samplers, in an environment that needs no shmtune
       graph.py huge          a graph of more than 2³¹ edges, in 9 GB
"""

import os
import sys
import threading
import time
from itertools import product

import numpy as np
from scipy import sparse

N_NODES, N_EDGES, BATCH_SIZE, FANOUTS = 5_000_000, 100_000_000, 2048, [15, 10, 5]
EXPONENT = 2.5  # of the distribution of degrees
SPEED_BATCHES = 24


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


def memory(n_batches=16):
    from shmtune import share
    from shmtune.cli.bench.footprint import tree_pss
    from shmtune.graph import NeighborLoader

    def loader(graph, nodes, batch_size):
        return NeighborLoader(graph, nodes, fanouts=[-1] * 4, batch_size=batch_size, n_jobs=8)

    # Idle workers have loaded the kernels, for the same types as below.
    tiny = sparse.eye_array(N_NODES // 50, format="csr")
    for _ in loader(share(tiny), range(64), 1):
        pass
    time.sleep(2)
    idle = tree_pss(os.getpid())
    graph = power_law(lambda size, dtype: share(np.zeros(size, dtype)))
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


def ours(graph, nodes):
    """Yield each setting's name, its loader, and what counts a batch's nodes and edges."""
    from shmtune.graph import NeighborLoader

    def size(batch):
        return len(batch.input_nodes), sum(block.nnz for block in batch.blocks)

    for n_jobs in (1, 2):
        loader = NeighborLoader(
            graph, nodes, fanouts=FANOUTS, batch_size=BATCH_SIZE, shuffle=True, n_jobs=n_jobs
        )
        yield f"n_jobs={n_jobs}", loader, size


def dgl(graph, nodes):
    import dgl
    import torch
    from dgl import graphbolt

    def classic(indptr, indices, nodes, workers):
        # DGL samples the edges into a node, so our rows are its columns.
        columns = ("csc", (indptr, indices, indices[:0]))
        loader = dgl.dataloading.DataLoader(
            dgl.graph(columns, num_nodes=N_NODES).formats("csc"),
            nodes,
            # In DGL 2.2, the fused sampler loses most neighbours if ids are int32.
            dgl.dataloading.NeighborSampler(FANOUTS, fused=nodes.dtype == torch.int64),
            batch_size=BATCH_SIZE,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        return loader, lambda batch: (len(batch[0]), sum(b.num_edges() for b in batch[2]))

    def bolt(indptr, indices, nodes, workers):
        items = graphbolt.ItemSet(nodes, names="seeds")
        pipe = graphbolt.ItemSampler(items, BATCH_SIZE, shuffle=True)
        pipe = pipe.sample_neighbor(graphbolt.fused_csc_sampling_graph(indptr, indices), FANOUTS)

        def size(batch):
            edges = sum(len(layer.sampled_csc.indices) for layer in batch.sampled_subgraphs)
            return len(batch.input_nodes), edges

        return graphbolt.DataLoader(pipe, num_workers=workers), size

    for make, ids, workers in product((classic, bolt), ("int32", "int64"), (0, 2)):
        tensors = [torch.from_numpy(a.astype(ids)) for a in (graph.indptr, graph.indices, nodes)]
        yield f"{make.__name__}, {ids}, {workers} workers", *make(*tensors, workers)


def speed(library):
    settings = {"ours": ours, "dgl": dgl}[library](power_law(np.empty), seeds(SPEED_BATCHES))
    for name, loader, size in settings:
        rates = []
        # The first epoch warms up. A slow setting gets only one more.
        while len(rates) < (2 if rates and max(rates) < 5 else 4):
            start = time.perf_counter()
            sizes = [size(batch) for batch in loader]
            rates.append(len(sizes) / (time.perf_counter() - start))
        nodes, edges = np.mean(sizes, axis=0)
        print(
            f"{library}, {name}: {np.median(rates[1:]):.1f} batches/s (first epoch {rates[0]:.1f},"
            f" then {min(rates[1:]):.1f} to {max(rates[1:]):.1f}), {nodes:.0f} nodes,"
            f" {edges:.0f} edges",
            flush=True,
        )


def huge():
    """A graph of 2 million edges lies across the 2³¹st, behind a node with that many loops."""
    from shmtune.graph import NeighborLoader

    n_nodes, rng = 100_000, np.random.default_rng(0)
    small = sparse.random_array((n_nodes, n_nodes), density=2e-4, rng=rng).astype(bool)
    small = sparse.block_diag([sparse.csr_array((1, 1), dtype=bool), small], format="csr")
    loops = 2**31 - small.nnz // 2
    indices = np.zeros(loops + small.nnz, np.int64)  # pages that are never written take no memory
    indices[loops:] = small.indices
    indptr = np.r_[0, loops + small.indptr[1:].astype(np.int64)]
    graph = sparse.csr_array((np.broadcast_to(True, len(indices)), indices, indptr), small.shape)
    nodes = np.r_[1 + rng.choice(n_nodes, 1000, replace=False), 0]
    *batches, hub = NeighborLoader(graph, nodes, fanouts=[-1, 5], batch_size=100, n_jobs=2)
    for batch in batches:
        (full, sampled), reached = batch.blocks, batch.input_nodes
        edges = small[reached[: full.shape[0]]]
        assert full.nnz == edges.nnz and not (full != edges[:, reached]).nnz
        edges = small[batch.output_nodes]
        assert np.array_equal(np.diff(sampled.indptr), np.minimum(np.diff(edges.indptr), 5))
        assert sampled.multiply(edges[:, reached[: sampled.shape[1]]]).nnz == sampled.nnz
    assert hub.input_nodes.tolist() == [0] and hub.blocks[1].nnz == 5
    print(f"{graph.nnz:,} edges: {len(batches)} batches equal SciPy's slices")


if __name__ == "__main__":
    {"memory": memory, "speed": speed, "huge": huge}[sys.argv[1]](*sys.argv[2:])
