"""Keeps the splits that were drawn at random, and no others."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.checkpoint.recording import Recorder
from shmtune.checkpoint.sources import WRITTEN
from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.reach import Reach
from shmtune.folds.problem import Split
from shmtune.usercode.patches import find_patches


def lasting_splits(
    checkpoint: Checkpoint, make: Callable[[], list[Split]], *arguments: object
) -> list[Split]:
    """Return the stored splits if the splitter is unseeded, and otherwise what it makes now.

    It runs even if splits are stored: it may draw from a generator that the script uses again.
    """
    reach, recorder = Reach(), Recorder()
    key = fingerprint(*arguments, visit=reach.visit)
    patches = sorted(reach.include(patch.value) for patch in find_patches(reach.packages))
    with recorder.recording() if reach.own else nullcontext():
        made = make()
    if reach.own:
        inputs = {name: s for name, s in recorder.reads.items() if not name.startswith(WRITTEN)}
        key = fingerprint(key, patches, inputs, reach.rest())
    stored = checkpoint.splits(key, lambda: made)
    return made if _equal(made, stored) or _equal(made, _again(make)) else stored


def _again(make: Callable[[], list[Split]]) -> list[Split]:
    state = np.random.get_state(legacy=False)
    try:
        return make()
    finally:
        np.random.set_state(state)


def _equal(ours: list[Split], theirs: list[Split]) -> bool:
    rows, others = ([each for split in splits for each in split] for splits in (ours, theirs))
    return len(rows) == len(others) and all(map(np.array_equal, rows, others))
