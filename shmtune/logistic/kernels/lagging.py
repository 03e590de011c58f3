"""Applies the steps that a weight has missed under an L1 penalty, with scikit-learn's roundings.

scikit-learn replays them one by one, last first, wherever the gradient outweighs the penalty. On
rare columns that is most of its time. But the steps come in runs of equal size, and among floats of
one sign and exponent, each step of a run but its first moves a weight by the same rounded amount:
the floats there are evenly spaced, and a tie goes to the even one, which settles after one step. So
a run takes two steps and a multiplication, all of them exact.
"""

from typing import Any

from shmtune.compiled.jit import inlined
from shmtune.logistic.kernels.lanes import any_of, differ_in_scale, load, where, with_sign

# Rounding at most doubles a step, and the penalty's steps add up to no more than the gradient's.
_REACH = 5
_FEW = 4  # steps, which are sooner taken than leapt over


@inlined
def shrink(x: Any, amount: Any) -> Any:
    """Move each lane towards zero by the amount, and no further than zero."""
    low = -amount
    capped = where(x < amount, x, amount)
    return x - where(capped > low, capped, low)


@inlined
def catch_up(weight: Any, total: Any, steps: Any, prox: Any, lag: Any, runs: Any) -> Any:
    """Return the weight after the missed steps, given its sum of gradients and their own sums.

    `lag` holds the first step, the end, and the number of the last run. `runs` holds their starts,
    their sizes, the lanes with an L1 penalty, and whether runs are long enough to leap over.
    """
    (since, now, run), (starts, sizes, penalised, leaps) = lag, runs
    pull = steps * total
    at_once, replays = shrink(weight - pull, prox), penalised & ~(abs(pull) < prox)
    if starts[run] > since and not any_of(replays):  # one leap costs less than this surprise
        return at_once
    reach = pull * _REACH
    if leaps and not any_of(replays & differ_in_scale(weight - reach, weight + reach)):
        while now > since:
            start = max(starts[run], since)
            weight = _leap(
                weight, total * load(sizes, 2 * run), load(sizes, 2 * run + 1), now - start
            )
            now, run = start, run - 1
    elif any_of(replays):
        while now > since:
            start = max(starts[run], since)
            step, amount = total * load(sizes, 2 * run), load(sizes, 2 * run + 1)
            weight = _replay(weight, step, amount, now - start, replays)
            now, run = start, run - 1
    return where(replays, weight, at_once)


@inlined
def _leap(weight: Any, step: Any, amount: Any, count: int) -> Any:
    """Return the weight after equal steps, provided that it keeps its sign and its exponent."""
    inwards = with_sign(amount, weight)
    first = (weight - step) - inwards
    return first + (((first - step) - inwards) - first) * (count - 1)


@inlined
def _replay(weight: Any, step: Any, amount: Any, count: int, replays: Any) -> Any:
    """Take equal steps, in one leap if that turns out to stay clear of other exponents."""
    if count > _FEW:
        last, reach = _leap(weight, step, amount, count), (abs(step) + amount) * _REACH
        low, high = where(last < weight, last, weight), where(last < weight, weight, last)
        if not any_of(replays & differ_in_scale(low - reach, high + reach)):
            return last
    for _ in range(count):
        weight = shrink(weight - step, amount)
    return weight
