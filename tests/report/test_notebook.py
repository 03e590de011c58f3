"""A real search in a real Jupyter kernel."""

import pytest

CELL = """
import os, time
import numpy as np
from sklearn.base import BaseEstimator
from shmtune import GridSearchCV

class Gated(BaseEstimator):
    def __init__(self, text=""):
        self.text = text
    def fit(self, X, y=None):
        while not os.path.exists({gate!r}):
            time.sleep(0.01)
        return self
    def score(self, X, y=None):
        return os.getpid()

grid = dict(text=["<b>bold</b>", "plain"])
search = GridSearchCV(Gated(), grid, cv=2, n_jobs=2).fit(np.zeros((8, 1)))
assert os.getpid() not in search.cv_results_["split0_test_score"]
"""


@pytest.fixture
def client(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel = manager.KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.start_kernel()
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield client
    client.stop_channels()
    kernel.shutdown_kernel()
    kernel.context.destroy()


def test_a_bayesian_search_asks_for_no_widgets(client):
    cell = """
from sklearn.dummy import DummyRegressor
from shmtune import BayesSearchCV

search = BayesSearchCV(DummyRegressor(), {"constant": [1, 2]}, cv=2, n_jobs=1, progress=False)
search.fit([[0]] * 4, range(4))
"""
    outputs = []
    reply = client.execute_interactive(cell, output_hook=outputs.append, timeout=120)
    assert reply["content"]["status"] == "ok"
    assert [each["content"] for each in outputs if each["msg_type"] == "stream"] == []


def test_one_output_is_updated_in_place(client, tmp_path):
    gate, outputs = tmp_path / "gate", []

    def receive(message):
        if message["msg_type"] not in ("status", "execute_input"):
            outputs.append(message)
        if "worker 1  split" in message["content"].get("data", {}).get("text/plain", ""):
            gate.touch()

    reply = client.execute_interactive(
        CELL.format(gate=str(gate)), output_hook=receive, timeout=120
    )
    assert reply["content"]["status"] == "ok"
    kinds = [message["msg_type"] for message in outputs]
    assert kinds == ["display_data"] + ["update_display_data"] * (len(kinds) - 1)
    assert len({message["content"]["transient"]["display_id"] for message in outputs}) == 1
    last = outputs[-1]["content"]["data"]
    assert "done after" in last["text/plain"]
    assert "4/4 fits" in last["text/plain"]
    assert "&lt;b&gt;bold" in last["text/html"]
    assert "<b>" not in last["text/html"]
