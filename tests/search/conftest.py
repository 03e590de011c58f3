import pytest
from leaks import eventually, segments

from shmtune.workers.process import PROCESSES


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    assert len(PROCESSES.lent) == 0
    assert eventually(lambda: segments() <= before)
