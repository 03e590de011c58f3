from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyRegressor

from shmtune.engine.grouping import job_order
from shmtune.folds.gather import Gather
from shmtune.shortcuts.contract import PLAIN, Group

GATHERED = (Gather(np.ones((1, 1)), 8, DummyRegressor()),)


def groups(costs, stages):
    return [Group(PLAIN, (index,), stages, cost) for index, cost in enumerate(costs)]


@given(
    costs=st.lists(st.floats(1, 100), min_size=1, max_size=40),
    stages=st.sampled_from([(), GATHERED]),
    n_splits=st.integers(1, 5),
    n_workers=st.integers(1, 9),
)
def test_every_job_comes_once(costs, stages, n_splits, n_workers):
    order = job_order(groups(costs, stages), n_splits, n_workers)
    jobs = sorted((group.members[0], split) for group, split in order)
    assert jobs == [(index, split) for index in range(len(costs)) for split in range(n_splits)]


def test_a_quarter_of_the_jobs_finishes_a_quarter_of_the_candidates_longest_first():
    quarter = list(job_order(groups(range(1, 41), GATHERED), 5, 2))[:50]
    assert set(Counter(group.members for group, _ in quarter).values()) == {5}
    assert [split for _, split in quarter] == sorted(list(range(5)) * 10)
    costs = [group.cost for group, split in quarter if split == 0]
    assert costs == sorted(costs, reverse=True)
    assert min(costs) < 10 < 30 < max(costs)
