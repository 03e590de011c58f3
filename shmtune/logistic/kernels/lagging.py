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
    reach = pull * _REACH
    if leaps and not any_of(replays & differ_in_scale(weight - reach, weight + reach)):
        while now > since:
            start = max(starts[run], since)
            step, inwards = (
                total * load(sizes, 2 * run),
                with_sign(load(sizes, 2 * run + 1), weight),
            )
            first = (weight - step) - inwards
            weight = first + (((first - step) - inwards) - first) * (now - start - 1)
            now, run = start, run - 1
    elif any_of(replays):
        while now > since:
            start = max(starts[run], since)
            step, amount = total * load(sizes, 2 * run), load(sizes, 2 * run + 1)
            while now > start:
                weight, now = shrink(weight - step, amount), now - 1
            run -= 1
    return where(replays, weight, at_once)
