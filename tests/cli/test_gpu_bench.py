import json
import os

import pytest
from gpus import GB, HOST_GPU, host_gpus_fixture  # noqa: F401

from shmtune.cli import main


@pytest.mark.parametrize(
    ("sizes", "arguments", "message"),
    [
        ((), ["--device", "cuda"], "found no GPU"),
        ((GB,), ["ridge", "--device", "cuda"], "searches no XGBoost model"),
        ((GB,), ["--cupy"], "need --device cuda"),
    ],
)
def test_what_cannot_run_on_a_gpu_is_refused(host_gpus, sizes, arguments, message, capsys):
    host_gpus(*sizes)
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *arguments])
    assert message in capsys.readouterr().err


def test_both_sides_run_on_the_gpu(host_gpus, monkeypatch, capsys):
    host_gpus(8 * GB)
    monkeypatch.setenv("PYTHONPATH", str(HOST_GPU), prepend=os.pathsep)
    size = ["--rows", "300", "--columns", "8", "--grid", '{"n_estimators": [3, 5]}']
    options = ["--device", "cuda", "--fits-per-gpu", "1", "--peer-jobs", "1", "--json"]
    assert main(["bench", *size, *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["gpus"] == ["Host GPU"]
    assert report["workloads"]["gpu"]["methods"] == {"cuda": 6}
    assert report["workloads"]["gpu"]["peak_device"] > 0
