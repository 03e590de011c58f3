"""Holds the compiled loops of sampling, which prefetch because cache misses take their time.

Indices are cast to unsigned where it saves Numba's test for a negative one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numpy.typing import NDArray

from shmtune.graph.graph import Ids

Bits = NDArray[np.uint8]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(6364136223846793005)  # of Knuth's MMIX generator
_EDGES_BEHIND = 192  # some twenty rows
_NODES_AHEAD = 32


def _type_prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]`. The address need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(prefetch, [address, word(0), word(3), word(1)])  # read, keep, data

    return types.void(array, index), emit


_prefetch: Any = extending.intrinsic(_type_prefetch)


@njit(cache=True, inline="always")
def _mix(word: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@njit(cache=True, inline="always")
def _below(state: np.uint64, bound: int) -> int:
    """A uniform number from 0 to `bound` - 1, for bounds beyond 2³² too."""
    return int(np.int64(_mix(state) >> np.uint64(11)) * 2.0**-53 * bound)


@njit(cache=True, inline="always")
def _floyd(state: np.uint64, start: int, degree: int, fanout: int, out: Ids, first: int) -> None:
    """Floyd's algorithm for a uniform subset, in fanout² steps."""
    for drawn in range(fanout):
        state += _GOLDEN
        last = degree - fanout + drawn
        position, taken = start + _below(state, last + 1), False
        for earlier in range(drawn):
            taken |= out[np.uint64(first + earlier)] == position
        out[np.uint64(first + drawn)] = start + last if taken else position


@njit(cache=True, inline="always")
def _floyd_64(state: np.uint64, start: int, degree: int, fanout: int, out: Ids, first: int) -> None:
    """For a row so short that one word marks what is taken, and a congruence's top half serves."""
    taken = 0
    for drawn in range(fanout):
        state = state * _MULTIPLIER + _GOLDEN
        last = degree - fanout + drawn
        offset = int(np.int64(state >> np.uint64(32))) * (last + 1) >> 32
        offset += (last - offset) & -(taken >> offset & 1)  # `last` if taken, with no branch
        taken |= 1 << offset
        out[np.uint64(first + drawn)] = start + offset


@njit(cache=True, inline="always")
def _select(state: np.uint64, start: int, degree: int, fanout: int, out: Ids, first: int) -> None:
    """Selection sampling, in `degree` steps."""
    drawn = 0
    for offset in range(degree):
        state += _GOLDEN
        if _below(state, degree - offset) < fanout - drawn:
            out[first + drawn] = start + offset
            drawn += 1


@njit(cache=True, nogil=True)
def draw_edges(
    indices: Ids, starts: Ids, degrees: Ids, fanout: int, key: int, positions: Ids, ends: Ids
) -> None:
    """Take `fanout` distinct edges of each row, or all if it has no more.

    Writes their `positions` in `indices`, and the nodes at their `ends`. A row's choice depends
    on `key` and on where the row starts, and on nothing else.
    """
    drawn = read = 0
    for row in range(len(starts)):
        start, degree = starts[row], degrees[row]
        state = _mix(np.uint64(key) + np.uint64(start) * _GOLDEN)
        if degree <= fanout:
            for offset in range(degree):
                positions[np.uint64(drawn + offset)] = start + offset
        elif degree <= 64:
            _floyd_64(state, start, degree, fanout, positions, drawn)
        elif float(fanout) ** 2 <= 8 * degree:
            _floyd(state, start, degree, fanout, positions, drawn)
        else:
            _select(state, start, degree, fanout, positions, drawn)
        for _ in range(min(degree, fanout)):
            _prefetch(indices, positions[np.uint64(drawn)])
            drawn += 1
        # Reading lags behind, so that memory answers while the next rows are drawn.
        until = drawn - _EDGES_BEHIND if row + 1 < len(starts) else drawn
        while read < until:
            ends[np.uint64(read)] = indices[np.uint64(positions[np.uint64(read)])]
            read += 1


@njit(cache=True, nogil=True)
def number_by_index(edges: Ids, nodes: Ids, count: int, table: Ids) -> int:
    """Replace each node in `edges` by its place in `nodes`, where new ones join the first `count`.

    `table[node]` is that place plus one, or 0. `nodes` has one spare entry. Returns the new count.
    """
    last = len(edges) - 1
    for edge in range(len(edges)):
        _prefetch(table, edges[np.uint64(min(edge + _NODES_AHEAD, last))])
        node = np.uint64(edges[edge])
        place = table[node]
        nodes[np.uint64(count)] = node  # no branch, as none could be predicted
        count += place == 0
        place = count if place == 0 else place
        table[node] = place
        edges[edge] = place - 1
    return count


@njit(cache=True, nogil=True)
def number_by_hash(edges: Ids, nodes: Ids, count: int, table: Ids) -> int:
    """Do as `number_by_index` does, with a hash table whose length is a power of two."""
    mask = len(table) - 1
    for edge in range(len(edges)):
        node = edges[edge]
        slot = np.int64(np.uint64(node) * _GOLDEN >> np.uint64(24)) & mask
        while table[slot] and nodes[table[slot] - 1] != node:
            slot = (slot + 1) & mask
        if not table[slot]:
            nodes[count] = node
            count += 1
            table[slot] = count
        edges[edge] = table[slot] - 1
    return count


@njit(cache=True, nogil=True)
def mark_new(indptr: Ids, indices: Ids, nodes: Ids, expanded: int, bits: Bits) -> None:
    """Set a bit for each neighbour of `nodes[expanded:]` that is not among `nodes`."""
    for row in range(expanded, len(nodes)):
        for edge in range(indptr[nodes[row]], indptr[nodes[row] + 1]):
            node = np.int64(indices[np.uint64(edge)])
            bits[np.uint64(node >> 3)] |= 1 << (node & 7)
    for node in nodes:
        bits[node >> 3] &= ~(1 << (node & 7))


@njit(cache=True, nogil=True)
def list_marked(bits: Bits, out: Ids) -> None:
    """Write the positions of the bits that are set to `out`, in rising order."""
    filled = 0
    for byte in range(len(bits)):
        if bits[byte]:
            for bit in range(8):
                if bits[byte] >> bit & 1:
                    out[filled] = 8 * byte + bit
                    filled += 1
