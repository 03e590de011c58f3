"""How the engine runs stages and shared jobs, and what it does when they fail."""

import numpy as np
import pytest
from toy_shortcut import toy_shortcut
from troubles import Trouble, table

from shmtune import GridSearchCV
from shmtune.shortcuts.choose import SHORTCUTS


@pytest.fixture
def searched(monkeypatch, tmp_path):
    def search(fault=None, nbytes=16, n_values=2, cv=2, **arguments):
        monkeypatch.setitem(SHORTCUTS, "toy", toy_shortcut(tmp_path, fault, nbytes))
        grid = {"value": range(n_values)}
        ours = GridSearchCV(Trouble(), grid, cv=cv, **arguments).fit(*table())
        plain = GridSearchCV(Trouble(), grid, cv=cv, n_jobs=1, shortcuts=False).fit(*table())
        ok = ours.trials_["status"] == "ok"
        assert ours.trials_["test_score"][ok] == pytest.approx(plain.trials_["test_score"][ok])
        return ours

    return search


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_stage_is_made_once_per_fold(searched, tmp_path, n_jobs):
    assert set(searched(n_values=16, n_jobs=n_jobs).trials_["method"]) == {"toy"}
    assert len(list(tmp_path.iterdir())) == 2


def test_the_cache_evicts_under_the_limit_and_makes_again(searched, tmp_path):
    search = searched(nbytes=100 << 20, n_values=8, cv=4, n_jobs=1, memory_limit="250MB")
    assert set(search.trials_["method"]) == {"toy"}
    assert len(list(tmp_path.iterdir())) > 4


@pytest.mark.parametrize(
    ("fault", "n_jobs", "reason"),
    [
        ("make:decline", 1, "as asked"),
        ("make:decline", 2, "as asked"),
        ("fill:raise", 1, "ZeroDivisionError"),
        ("fill:raise", 2, "ZeroDivisionError"),
        ("fill:exit", 2, "exited with code 3"),
        ("make:hang", 2, "fit_timeout"),
    ],
)
def test_a_failed_stage_gives_way_to_plain_fits(searched, fault, n_jobs, reason):
    search = searched(fault, n_jobs=n_jobs, fit_timeout=1 if "hang" in fault else None)
    assert set(search.trials_["method"]) == {"plain"}
    assert set(search.trials_["status"]) == {"ok"}
    assert reason in str(search.plan_)


@pytest.mark.parametrize("fault", ["fit:raise", "fit:exit"])
def test_a_failed_shared_job_keeps_what_it_yielded(searched, fault):
    assert searched(fault).trials_["method"].tolist() == ["toy", "toy", "plain", "plain"]


@pytest.mark.filterwarnings("ignore")
def test_a_shared_job_that_runs_out_of_time_keeps_what_it_yielded(searched):
    search = searched("fit:hang", fit_timeout=0.5)
    assert search.trials_["status"].tolist() == ["ok", "ok", "timeout", "timeout"]
    assert np.isfinite(search.best_score_)
