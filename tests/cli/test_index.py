"""What the commands make of a Parquet file's pandas index."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, shmtune

from shmtune import load_dataset

RUN = ("--target", "y", *QUICK, "--json")


def customers():
    """The customer's number gives the target away."""
    random = np.random.default_rng(0)
    number = random.integers(20, size=120)
    return pd.DataFrame({"customer": number, "x": random.random(120), "y": number < 10})


def model_in(folder):
    return pickle.loads((folder / "t-tuned/model.pkl").read_bytes())


@pytest.mark.parametrize("groups", [(), ("--groups", "customer")])
def test_the_index_is_no_feature_but_can_be_grouped_by_and_kept(tmp_path, groups):
    frame = customers()
    frame.set_index("customer").to_parquet(tmp_path / "t.parquet")
    told = json.loads(shmtune(tmp_path, "run", "t.parquet", *RUN, *groups).out)
    assert "Left out as the file's index: 'customer'." in told["notes"]
    assert list(model_in(tmp_path).transform(frame)) == ["x"]
    frame.to_parquet(tmp_path / "flat.parquet")
    same = shmtune(tmp_path, "run", "flat.parquet", *RUN, *(groups or ("--drop", "customer")))
    assert told["best"]["split_scores"] == json.loads(same.out)["best"]["split_scores"]
    kept = shmtune(tmp_path, "predict", "t-tuned", "t.parquet", "--keep", "customer", "--json")
    assert json.loads(kept.out)["customer"] == list(frame["customer"].astype(str))


def test_a_model_that_needs_a_column_finds_it_in_the_index(tmp_path):
    frame = customers()
    frame.to_parquet(tmp_path / "t.parquet")
    assert shmtune(tmp_path, "run", "t.parquet", *RUN).status == 0
    for index in (pd.Index(frame["customer"]), pd.RangeIndex(20, name="customer")):
        new, path = frame[["x"]][: len(index)].set_axis(index), tmp_path / "new.parquet"
        new.to_parquet(path)
        told = json.loads(shmtune(tmp_path, "predict", "t-tuned", path, "--json").out)
        assert told["prediction"] == list(index < 10)
        for rows in (new, load_dataset(path)[0]):
            assert list(model_in(tmp_path).predict(rows)) == list(index < 10)


def test_a_distributed_run_groups_by_the_index(tmp_path):
    frame = customers().set_index("customer")
    for shard in range(2):
        frame[shard::2].to_parquet(tmp_path / f"t-{shard}.parquet")
    pytest.importorskip("distributed")
    from clusters import local_cluster

    with local_cluster(1) as client:
        there = ("--scheduler", client.scheduler.address, "--distributed", "-o", "t-tuned")
        argv = ("t-*.parquet", "--target", "y", *QUICK[:4], "--folds", "2", *there)
        outcome = shmtune(tmp_path, "run", *argv, "--groups", "customer")
    assert outcome.status == 0, outcome.err
    assert list(model_in(tmp_path).transform(frame)) == ["x"]
