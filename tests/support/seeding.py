"""Gives what a test leaves unseeded the same numbers on every run, whichever tests came before."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from shmtune.checkpoint import checkpoint

SEED = 8128  # none that a test passes itself

# A checkpoint draws the seeds of an unseeded search from the operating system.
_checkpoint_seeds = random.Random()
checkpoint.secrets = SimpleNamespace(randbits=_checkpoint_seeds.getrandbits)


@pytest.fixture(autouse=True)
def seeded_generators():
    for seed in (np.random.seed, random.seed, _checkpoint_seeds.seed):
        seed(SEED)
