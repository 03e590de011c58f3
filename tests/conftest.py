import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings
from public_tables import frame_of, table_of

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data_folder():
    folder = os.environ.get("SHMTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SHMTUNE_TEST_DATA names no folder of public tables")
    return Path(folder)


@pytest.fixture
def real_table(data_folder):
    return partial(table_of, data_folder)


@pytest.fixture
def real_frame(data_folder):
    return partial(frame_of, data_folder)
