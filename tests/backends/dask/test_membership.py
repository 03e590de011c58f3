"""The checks of a cluster, and the decisions that need none."""

import socket
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from clusters import Worker, local_cluster
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import shmtune
from shmtune.backends.dask.agent import VERSIONS
from shmtune.backends.dask.membership import differences
from shmtune.backends.dask.partitions import place
from shmtune.backends.dask.pool import deal, homes
from shmtune.cli.cluster import connect


@pytest.fixture(scope="module")
def client():
    with local_cluster(0) as client:
        yield client


def search(client):
    return shmtune.GridSearchCV(Ridge(), {"alpha": [1]}, client=client).fit(np.eye(10), range(10))


def test_a_cluster_without_workers_is_named(client):
    with pytest.raises(RuntimeError, match=f"{client.scheduler.address} has no running workers"):
        search(client)


def test_workers_that_lack_shmtune_or_have_another_xgboost_are_named(client, tmp_path):
    (other := tmp_path / "other" / "xgboost-1.7.6.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: xgboost\nVersion: 1.7.6\n")
    (bare := tmp_path / "bare").mkdir()
    (bare / "shmtune.py").write_text("raise ModuleNotFoundError(\"No module named 'shmtune'\")")
    with (
        Worker(client, path=[bare], wait=False) as lacking,
        Worker(client, path=[other.parent], wait=False) as differing,
    ):
        client.wait_for_workers(2, timeout=100)
        with pytest.raises(RuntimeError) as raised:
            search(client)
        assert f"{lacking.name} ({lacking.address}) cannot import shmtune" in str(raised.value)
        said = (
            f"{differing.name} ({differing.address}) has XGBoost 1.7.6, not {VERSIONS['XGBoost']}"
        )
        assert said in str(raised.value)


def test_a_closed_client_is_refused(client):
    closed = type(client)(client.scheduler.address, set_as_default=False)
    closed.close()
    with pytest.raises(ValueError, match="client is closed"):
        search(closed)


def test_the_command_line_names_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr("shmtune.cli.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"answers at '{address}'"), connect(address):
            pass
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(ValueError, match=r"shmtune\[dask\]"), connect(address):
            pass


def test_what_dasks_own_processes_import_loads_nothing_heavy():
    names = "agent", "relay", "sealed", "intake", "partitions", "tables"
    code = "".join(f"import shmtune.backends.dask.{name}\n" for name in names)
    code += "import sys; print(*{'sklearn', 'xgboost', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_a_checkout_has_no_version_to_differ_in():
    ours = {"shmtune": "0.1.0", "XGBoost": "3.2.0"}
    assert differences(ours, {"shmtune": None, "XGBoost": None}) == ["lacks XGBoost"]
    assert differences(ours, ours | {"shmtune": "0.2.0"}) == ["has shmtune 0.2.0, not 0.1.0"]


SIZES = st.lists(st.integers(1, 16), min_size=1, max_size=12)


@given(st.integers(1, 10), SIZES)
def test_few_folds_are_made_twice(n_splits, sizes):
    shares = homes(n_splits, sizes)
    assert [sum(share.values()) for share in shares] == pytest.approx([1] * n_splits)
    assert sum(map(len, shares)) <= n_splits + len(sizes) - 1


@given(st.integers(1, 5), SIZES)
def test_hosts_get_jobs_in_proportion_to_their_sizes(n_splits, sizes):
    jobs = [(split, ("bins",), 1.0) for _ in range(100) for split in range(n_splits)]
    counts = Counter(deal(jobs, n_splits, sizes))
    for host, size in enumerate(sizes):
        assert counts[host] == pytest.approx(len(jobs) * size / sum(sizes), abs=n_splits + 1)


def test_jobs_with_the_same_stages_stay_together_where_there_are_many_kinds():
    jobs = [(0, (kind,), 1.0) for _ in range(3) for kind in "abcd"]
    assert deal(jobs, 1, [1, 1]) == [0, 1, 0, 1] * 3


def test_partitions_move_only_to_even_the_load():
    assert place([5, 5, 5, 5], ["a", "b", "a", "b"], "ab") == ["a", "b", "a", "b"]
    assert sorted(place([5, 5, 5, 5], ["a"] * 4, "ab")) == ["a", "a", "b", "b"]
    assert sorted(place([5, 5, 5], ["a", "a", "z"], "abc")) == ["a", "b", "c"]
