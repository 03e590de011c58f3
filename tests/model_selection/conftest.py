import pytest
from leaks import eventually, segments

from shmtune.engine import engine
from shmtune.memory.cache import CACHE
from shmtune.model_selection import tiny
from shmtune.workers.process import PROCESSES


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    CACHE.trim(0)  # pytest still holds the test's tables
    assert len(PROCESSES.lent) == 0
    assert eventually(lambda: segments() <= before)


@pytest.fixture
def methods():
    """Lists the methods of each call or search that ends."""
    seen = []

    def observe(ended):
        seen.append({trial.method for store in ended.stores for trial in store.all()})

    engine.OBSERVERS.append(observe)
    yield seen
    engine.OBSERVERS.remove(observe)


@pytest.fixture
def even_if_tiny(monkeypatch):
    """Sends the calls on the tests' small tables to the engine."""
    monkeypatch.setattr(tiny, "MOST_ROWS", 0)
