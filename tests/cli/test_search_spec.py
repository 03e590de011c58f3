from shmtune.cli.bench.workloads import WORKLOADS, generated
from shmtune.cli.search_spec import sample


def test_a_sample_of_a_large_search_has_few_fits_rounds_and_rows():
    X, y = generated(16_000, 500)
    short = sample(WORKLOADS["random"].search, X, y, n_fits=2)
    [candidate] = short.search.candidates()
    assert candidate["n_estimators"] == 30
    assert short.X.shape == (8000, 500)
    assert [len(train) for train, _ in short.search.cv] == [6400] * 2
    assert not short.search.refit
    assert short.scale >= (50 / 2) * (100 / 30) * 2
