from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from shmtune.engine.cards.sizing import CONTEXT_BYTES, CardDemand, place, slots_within
from shmtune.engine.cards.wishes import find_wishes, for_one_card, ordinals
from shmtune.workers.cards import Card

GB = 10**9
DEMAND = CardDemand(None, n_parallel=99, cores=32, fit_bytes=2 * GB, data_bytes=GB, n_splits=3)


def cards(*free, **facts):
    return [Card(i, str(i), f"GPU-{i}", "A", 80 * GB, n * GB, **facts) for i, n in enumerate(free)]


def slots(described, **changes):
    shares, _ = place(described, replace(DEMAND, **changes))
    return {share.card.ordinal: share.n_slots for share in shares}


@pytest.mark.parametrize(
    ("free", "changes", "expected"),
    [
        ((16, 16), {"n_parallel": 4}, {0: 2, 1: 2}),
        ((80, 8), {}, {0: 4, 1: 2}),
        ((8, 80), {"n_parallel": 3}, {0: 1, 1: 2}),
        ((0, 16), {}, {1: 4}),
        ((0, 1), {}, {1: 1}),
        ((16, 16), {"cores": 2}, {0: 1, 1: 1}),
        ((16, 16), {"cores": 2, "fits_per_gpu": 6}, {0: 6, 1: 6}),
        ((16, 0), {"fits_per_gpu": 2}, {0: 2}),
    ],
)
def test_slots_spread_as_evenly_as_memory_jobs_and_cores_allow(free, changes, expected):
    assert slots(cards(*free), **changes) == expected


def test_the_reasons_name_a_full_card():
    _, reasons = place(cards(0, 16), DEMAND)
    assert "GPU 0 (A, 0 B free of 80.0 GB) is left out: it has no room" in "".join(reasons)


@pytest.mark.parametrize("described", [cards(3), cards(80, exclusive=True)])
def test_a_card_that_cannot_hold_a_keeper_gets_a_slot_without_one(described):
    (share,), _ = place(described, DEMAND)
    assert (share.n_slots, share.fold_bytes) == (1, None)


@given(st.lists(st.integers(5, 80), min_size=1, max_size=8), st.integers(1, 40))
def test_what_is_placed_fits_on_its_card(free, cores):
    shares, _ = place(cards(*free), replace(DEMAND, cores=cores))
    assert 1 <= sum(share.n_slots for share in shares) <= cores
    for card, n_slots, fold_bytes in shares:
        assert GB <= fold_bytes <= 3 * GB
        assert CONTEXT_BYTES + GB + fold_bytes + n_slots * DEMAND.fit_bytes <= card.free


def test_a_measured_need_settles_the_slots():
    assert [slots_within(10 * GB, need) for need in (0, 4 * GB, 20 * GB)] == [4, 2, 1]


def test_a_device_parameter_at_any_depth_asks_for_a_gpu():
    base = Pipeline([("scale", StandardScaler()), ("model", XGBClassifier(device="cuda"))])
    candidates = [
        {},
        {"model__device": "cpu"},
        {"model": SVC(kernel="cuda")},
        {"model__device": "gpu:1", "model": XGBClassifier()},
    ]
    wishes = find_wishes(base, candidates)
    assert wishes == {0: {"model__device": "cuda"}, 3: {"model__device": "gpu:1"}}
    assert [ordinals(wish) for wish in wishes.values()] == [{None}, {1}]
    assert [for_one_card(wish) for wish in wishes.values()] == [{}, {"model__device": "gpu:0"}]
    assert find_wishes(XGBClassifier(), [{"device": "cpu"}, {"device": "cuda"}]).keys() == {1}
    assert find_wishes(XGBClassifier(), [{"max_depth": 3}]) == {}
