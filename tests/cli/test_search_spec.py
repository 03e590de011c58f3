from shmtune.cli.search_spec import sample
from shmtune.cli.workloads import WORKLOADS, generated


def test_a_sample_of_a_large_search_has_few_fits_rounds_and_rows():
    X, y = generated(32_000, 500)
    short = sample(WORKLOADS["random"].search, X, y, n_fits=2)
    [candidate] = short.search.candidates()
    assert candidate["n_estimators"] == 10
    assert short.X.shape == (16_000, 500)
    assert [len(train) for train, _ in short.search.cv] == [12_800] * 2
    assert not short.search.refit
    assert short.scale >= (50 / 2) * (100 / 10) * 2
