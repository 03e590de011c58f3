import heapq
import itertools

import numpy as np
import pytest

from shmtune.records import Activity, Work
from shmtune.report.job import RunningJob
from shmtune.report.time_left import TimeLeft

ROUNDS = Activity.ROUNDS


def in_waves(works, n_splits, rng, stage=None):
    """The engine's order: four waves spread over the grid, fold by fold, costliest first."""
    shuffled = [works[i] for i in rng.permutation(len(works))]
    for wave in range(4):
        for split in range(n_splits):
            if stage and wave == 0:
                yield from [(stage, split)] * (stage.n_jobs // n_splits)
            for work in sorted(shuffled[wave::4], key=lambda work: -work.cost):
                yield work, split


def error_at(share, seconds, n_splits, *, seed, rounds=0, gap=0.0, stage=None, n_workers=2):
    """Simulate a search; return the estimate's relative error once `share` of it is over."""
    rng = np.random.default_rng(seed)
    free, events = [(0.0, worker) for worker in range(n_workers)], []
    fits = [work for work in seconds if work is not stage]
    for work, split in in_waves(fits, n_splits, rng, stage):
        start, worker = heapq.heappop(free)
        took = seconds[work] * rng.lognormal(0, 0.05)
        events.append((start, "begin", worker, work, split))
        if work is not stage:
            for done in range(1, rounds + 1):
                at = start + took * done / (rounds + 0.1)
                events.append((at, "beat", worker, ROUNDS, done, rounds))
        events.append((start + took, "end", worker, took))
        heapq.heappush(free, (start + took + gap, worker))
    events.sort(key=lambda event: event[0])
    finish, left = events[-1][0], TimeLeft()
    left.expect(list(seconds), n_workers)
    for at, name, *arguments in itertools.takewhile(lambda e: e[0] <= share * finish, events):
        getattr(left, name)(at, *arguments)
    return left.seconds(share * finish) / ((1 - share) * finish) - 1


def boosters(power):
    grid = itertools.product([4, 6, 8], [100, 150, 200], [0.7, 0.9], [0.01, 0.1])
    return {
        Work("booster", 5, n * depth, {"max_depth": depth, "n": n, "subsample": s, "rate": rate}): (
            n * depth**power * s / 100
        )
        for depth, n, s, rate in grid
    }


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_within_30_percent_after_a_tenth_when_costs_are_off_by_a_power(power, seed):
    assert abs(error_at(0.1, boosters(power), 5, seed=seed, rounds=20)) < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_within_30_percent_after_a_tenth_of_uneven_plain_fits(seed):
    grid = itertools.product([10, 30, 100], [2, 4, 8, None], ["sqrt", "all"], [1, 5])
    seconds = {
        Work("plain", 5, 1.0, {"n": n, "depth": depth, "features": features, "leaf": leaf}): (
            n * (depth or 14) * (1 if features == "sqrt" else 4) / 100
        )
        for n, depth, features, leaf in grid
    }
    assert abs(error_at(0.1, seconds, 5, seed=seed)) < 0.3


def test_stages_still_to_come_are_counted():
    binning = Work("binning", 10)
    seconds = {**boosters(1), binning: 60.0}
    assert abs(error_at(0.1, seconds, 5, seed=0, rounds=20, stage=binning)) < 0.1


def test_time_between_tiny_fits_is_counted():
    seconds = {Work("plain", 3, 1.0, {"seed": i}): 0.001 for i in range(1000)}
    assert abs(error_at(0.1, seconds, 3, seed=0, gap=0.003)) < 0.1


def test_tiny_fits_reported_in_batches_follow_the_wall_clock():
    left, work = TimeLeft(), Work("plain", 10_000, 1.0, {"a": 1})
    left.expect([work], 1)
    for batch in range(1, 21):
        for _ in range(50):
            left.begin(batch * 0.1, 0, work, 0)
            left.end(batch * 0.1, 0, 0.001)
    assert left.seconds(2.0) == pytest.approx(18, rel=0.15)


def started(n_jobs=10, n_workers=1):
    left, work = TimeLeft(), Work("booster", n_jobs, 1.0, {"a": 1})
    left.expect([work], n_workers)
    left.begin(0, 0, work, 0)
    return left, work


def test_the_first_estimate_comes_from_the_first_rounds():
    left, _ = started()
    left.beat(1, 0, ROUNDS, 1, 1000)
    assert left.seconds(1) is None
    left.beat(2, 0, ROUNDS, 2, 1000)
    assert left.seconds(2) == pytest.approx(9998)


def test_start_up_and_compilation_are_not_extrapolated():
    left, _ = started()
    left.beat(5, 0, Activity.STARTED, 0, 0)
    left.beat(5, 0, Activity.COMPILING, 0, 0)
    assert left.seconds(30) is None
    left.beat(45, 0, ROUNDS, 0, 10)
    left.beat(46, 0, ROUNDS, 1, 10)
    assert left.seconds(46) == pytest.approx(99)
    left.end(55, 0, 50)
    assert left.seconds(55) == pytest.approx(90)


def test_a_slow_first_job_is_outweighed_by_the_next():
    left, work = started(n_jobs=102)
    left.end(1, 0, 1.0)
    left.begin(1, 0, work, 1)
    left.end(1.1, 0, 0.1)
    assert left.seconds(1.1) == pytest.approx(10, rel=0.15)


def test_a_stage_alone_gives_no_estimate():
    left, binning = TimeLeft(), Work("binning", 2)
    left.expect([binning, Work("booster", 3, 1.0, {"a": 1})], 1)
    left.begin(0, 0, binning, 0)
    left.end(1, 0, 1.0)
    assert left.seconds(1) is None


def test_a_job_cut_short_teaches_nothing_and_forgotten_jobs_cost_nothing():
    left, work = started()
    left.end(0.1, 0, None)
    assert left.seconds(0.1) is None
    left.begin(1, 0, work, 1)
    left.end(11, 0, 10.0)
    left.forget(work, 6)
    assert left.seconds(11) == pytest.approx(20)


def test_idle_workers_do_not_shorten_the_last_job():
    left, _ = started(n_jobs=1, n_workers=16)
    left.beat(1, 0, ROUNDS, 1, 100)
    left.beat(2, 0, ROUNDS, 2, 100)
    assert left.seconds(2) == pytest.approx(98)


def test_an_overdue_silent_job_raises_the_estimate():
    left, work = started()
    left.end(1, 0, 1.0)
    left.begin(1, 0, work, 1)
    assert left.seconds(100) > 10 * left.seconds(1.5)


@pytest.mark.filterwarnings("error")
def test_any_parameter_values_give_a_finite_estimate():
    values = [None, "a", 0, -1, True, 10**400, np.nan, np.inf, np.float32(2), np.ones(3), {}, [1]]
    works = [Work("plain", 2, 0.0, {"x": value}) for value in values]
    left = TimeLeft()
    left.expect(works, 1)
    for at, work in enumerate(works[:6]):
        left.begin(at, 0, work, 0)
        left.end(at + 1, 0, float(at))
    assert 0 < left.seconds(6) < 1000


def test_the_first_few_bytes_set_no_pace():
    job = RunningJob(0)
    job.beat(1, Activity.BYTES, 5_000, 240_000_000)
    job.beat(3, Activity.BYTES, 20_000, 240_000_000)
    assert job.seconds_left(3) is None
    job.beat(5, Activity.BYTES, 120_000_000, 240_000_000)
    assert job.seconds_left(5) == pytest.approx(4, rel=1e-3)
