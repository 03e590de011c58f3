"""Fixtures for GPUs: the machine's own, or cards described by a test and made of host memory."""

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from shmtune.workers.cards import NoCards, find_cards
from shmtune.workers.process import PROCESSES

HOST_GPU = Path(__file__).with_name("site-packages")  # so they pass for installed libraries
GB = 10**9
_REPLACED = ("cupy", "pynvml", "host_cards")


@pytest.fixture(name="host_cards")
def host_cards_fixture(tmp_path, monkeypatch):
    """A function that installs cards of the given sizes, and returns the module that logs them."""
    before = {name: sys.modules.pop(name) for name in _REPLACED if name in sys.modules}
    monkeypatch.syspath_prepend(HOST_GPU)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cards = import_module("host_cards")
    monkeypatch.setenv(cards.VARIABLE, str(tmp_path))
    PROCESSES._modules.clear()  # or it takes the stand-ins for reloaded modules

    def install(*sizes, **facts):
        described = [{"total": size, **facts} for size in sizes]
        (tmp_path / "cards.json").write_text(json.dumps(described))
        return cards

    yield install
    assert not cards.events("freed while open")
    for name in _REPLACED:
        sys.modules.pop(name, None)
    sys.modules.update(before)


@pytest.fixture(name="real_cards")
def real_cards_fixture():
    """Skips where there are none, unless SHMTUNE_TEST_GPU says that there must be."""
    give_up = pytest.fail if os.environ.get("SHMTUNE_TEST_GPU") else pytest.skip
    try:
        cards = find_cards()
    except NoCards as why:
        give_up(f"no GPU: {why}")
    if find_spec("cupy") is None:
        give_up("CuPy is not installed")
    return cards
