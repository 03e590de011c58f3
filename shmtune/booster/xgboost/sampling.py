"""Samples the same rows and columns as XGBoost, by reproducing its random stream.

That takes mt19937, libstdc++'s shuffle, and XGBoost's own generator for rows.
"""

import numpy as np

from shmtune.booster.instructions import spread_eight
from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost.state import Draws
from shmtune.compiled.jit import entry, inlined, kernel

WORDS = 624
MAIN, COLUMNS = range(2)
NODE, TREE, FIRST_LEVEL = range(3)  # rows of `Draws.chosen`
_LOW_32, _LOW_63 = 2**32 - 1, 2**63 - 1
_POWERS = tuple(np.uint64(16807**k % 2**64) for k in range(1, 9))  # of the multiplier for rows


@kernel
def start_stream(fit: Record, draws: Draws, seed: int) -> None:
    """Seed the generators as XGBoost does before its first tree."""
    _seed(draws.engines[MAIN], seed)
    if fit.one_column_engine:
        _seed(draws.engines[COLUMNS], _draw(draws.engines[MAIN]))
        draw_tree_columns(fit, draws)  # XGBoost draws one sample that no tree uses


@kernel
def draw_rows(fit: Record, draws: Draws, rows: Array, spare: Array) -> int:
    """List the sampled rows from the front and the others from the back; count the former."""
    n = fit.n_train
    takes_all = int(np.float32(n) * fit.subsample) >= n
    in_order = rows if takes_all else spare
    for row in range(n):
        in_order[row] = row
    if takes_all:
        return n
    state = np.uint64(max(_draw(draws.engines[MAIN]), 1))
    limit = np.float64(fit.subsample) * 2.0**63
    kept = done = 0
    while n - done >= 16:  # eight states from one, so that none waits for another
        flags = 0
        for i in range(8):
            flags = 2 * flags + _is_kept(state * _POWERS[7 - i], limit)
        kept += spread_eight(in_order, done, flags, rows, kept, n - done + kept)
        state, done = state * _POWERS[7], done + 8
    for row in range(done, n):
        state *= _POWERS[0]
        rows[np.uint64(kept)] = rows[np.uint64(n - 1 - row + kept)] = row
        kept += _is_kept(state, limit)
    return kept


@inlined
def _is_kept(state: np.uint64, limit: float) -> int:
    return int(np.float64((np.int64(state) & _LOW_63) - 1) < limit)


@kernel
def draw_tree_columns(fit: Record, draws: Draws) -> None:
    """Draw the columns that the next tree may use, into `draws.chosen[TREE]`."""
    everything = draws.chosen[NODE]
    for column in range(len(everything)):
        everything[column] = True
    _draw_columns(fit, draws, everything, fit.colsample_bytree, draws.chosen[TREE])
    fit.n_levels = 0


@kernel
def draw_node_columns(fit: Record, draws: Draws, depth: int) -> int:
    """Return the row of `draws.chosen` that flags the columns a node may split on."""
    chosen, among = draws.chosen, TREE
    if fit.colsample_bylevel < 1:
        among = FIRST_LEVEL + depth
        if among >= len(chosen):
            raise OverflowError("a tree is over 1,024 levels deep; set max_depth")
        if depth == fit.n_levels:
            _draw_columns(fit, draws, chosen[TREE], fit.colsample_bylevel, chosen[among])
            fit.n_levels += 1
    if fit.colsample_bynode < 1:
        _draw_columns(fit, draws, chosen[among], fit.colsample_bynode, chosen[NODE])
        return NODE
    return among


@entry
def finish_twist(engine: Array) -> None:
    """Twist the rest of the words, as libstdc++ does before it draws the first of them."""
    while engine[WORDS]:
        _draw(engine)


@kernel
def _draw_columns(fit: Record, draws: Draws, among: Array, rate: float, out: Array) -> None:
    pool, size = draws.pool, 0
    for column in range(len(among)):
        pool[size] = column
        size += among[column]
        out[column] = False
    if rate < 1:
        if not fit.one_column_engine:
            _seed(draws.engines[COLUMNS], _draw(draws.engines[MAIN]))
        _shuffle(draws.engines[COLUMNS], pool[:size], fit.older_shuffle)
        size = max(1, int(rate * np.float32(size)))
    for i in range(size):
        out[pool[i]] = True


@kernel
def _shuffle(engine: Array, items: Array, older: bool) -> None:
    """One draw places two items, where the product of their ranges fits in it."""
    n, i = len(items), 1
    while i < n:
        if n > 65535 or (i == 1 and n % 2 == 0):
            j = _below(engine, i + 1, older)
        else:
            both = _below(engine, (i + 1) * (i + 2), older)
            j = both // (i + 2)
            items[i], items[j] = items[j], items[i]
            i, j = i + 1, both - j * (i + 2)
        items[i], items[j] = items[j], items[i]
        i += 1


@kernel
def _below(engine: Array, bound: int, older: bool) -> int:
    """A uniform integer. libstdc++ scaled a draw by dividing until GCC 11, then by multiplying."""
    while older:
        value = np.uint32(_draw(engine)) // (np.uint32(_LOW_32) // np.uint32(bound))
        if value < bound:
            return int(np.int64(value))
    while True:
        product = np.uint64(_draw(engine)) * np.uint64(bound)
        low = np.int64(product) & _LOW_32
        if low >= bound or low >= 2**32 % bound:
            return int(np.int64(product >> np.uint64(32)))


@kernel
def _seed(engine: Array, seed: int) -> None:
    word = seed & _LOW_32
    for i in range(WORDS):
        engine[i] = word
        word = (1812433253 * (word ^ (word >> 30)) + i + 1) & _LOW_32
    engine[WORDS] = 0


@kernel
def _draw(engine: Array) -> int:
    """Twists one word at a time, since most engines here give only a few draws."""
    at = engine[WORDS]
    after = at + 1 if at + 1 < WORDS else 0
    far = at + 397 if at + 397 < WORDS else at + 397 - WORDS
    mixed = (engine[at] & 0x80000000) | (engine[after] & 0x7FFFFFFF)
    word = engine[far] ^ (mixed >> 1) ^ (0x9908B0DF * (mixed & 1))
    engine[at], engine[WORDS] = word, after
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)
