import pytest
from leaks import eventually, segments

from shmtune.workers.lending import LENDER


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    assert LENDER.n_lent == 0
    assert eventually(lambda: segments() <= before, 5)
