"""How searches share a budget, on a clock that only finished candidates move."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.datasets import make_regression
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from shmtune import BayesSearchCV
from shmtune.report.joining import joint_history
from shmtune.search.portfolio import turns
from shmtune.search.portfolio.blend import FinalFits
from shmtune.search.portfolio.family import Family, histories_of

X, y = make_regression(60, 4, noise=1, random_state=0)
CANDIDATE, BUDGET, CLOSING, FINAL = 100, 3000, 200, 300  # seconds
SPACES = {
    "useless": (DummyRegressor(strategy="constant"), {"constant": loguniform(1e4, 1e5)}),
    "ridge": (Ridge(), {"alpha": loguniform(0.01, 1)}),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    done = set()
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: CANDIDATE * len(done)))

    def run(*names, interrupt_at=None):
        def family(name):
            def count(result):
                done.add((name, result.index))
                if len(done) == interrupt_at:
                    raise KeyboardInterrupt

            options = {"cv": list(KFold(2).split(X)), "scoring": "r2", "n_jobs": 1, "refit": False}
            options |= {
                "checkpoint": tmp_path / "s.db",
                "keep_predictions": True,
                "progress": False,
            }
            search = BayesSearchCV(*SPACES[name], n_iter=999, random_state=0, **options)
            return Family(name, search.set_params(on_result=count))

        fits = FinalFits(sizes=[], predicted=0, n_threads=1, overhead=FINAL)
        portfolio = turns.Portfolio([*map(family, names)], len(names) > 1, BUDGET, fits, CLOSING)
        with pytest.raises(KeyboardInterrupt) if interrupt_at else np.errstate():
            portfolio.run(X, y, {}, lambda _: None)
        return portfolio, CANDIDATE * len(done)

    return run


@pytest.mark.parametrize("names", [["ridge"], ["useless", "ridge"]])
def test_the_search_ends_when_only_the_final_fits_time_is_left(run, names):
    portfolio, spent = run(*names)
    assert 0 <= spent - (BUDGET - CLOSING - FINAL * len(portfolio.members)) <= FINAL
    assert spent <= BUDGET - CLOSING - FINAL


def test_the_time_goes_to_the_family_in_the_blend_and_no_turn_is_forgotten(run):
    portfolio, spent = run("useless", "ridge")
    useless, ridge = portfolio.families
    assert {each.family for each in portfolio.members} == {ridge}
    assert len(useless.leaders) == 1 and len(ridge.leaders) == spent / CANDIDATE - 1
    fits = joint_history(histories_of(portfolio.families)).fits
    assert "resumed" not in fits.method and not np.isnan(fits.ended[fits.status == "ok"]).any()


def test_an_interruption_leaves_the_best_so_far(run):
    portfolio, _ = run("useless", "ridge", interrupt_at=2)
    assert [each.family.name for each in portfolio.members] == ["ridge"]
