"""Tables that shuffled folds would flatter, and others that must be left as they are."""

import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, shmtune, tuned
from sklearn.metrics import log_loss, root_mean_squared_error

from shmtune.cli.arguments import add_job_options
from shmtune.cli.console import Parser
from shmtune.cli.table import load_table

N = 600


def table_of(folder, frame, *options):
    frame.to_csv(folder / "t.csv", index=False)
    add_job_options(parser := Parser("run", "", "", ""))
    given = Namespace(files=[str(folder / "t.csv")])
    return load_table(parser.parse_args(["--target", "y", *map(str, options)], given))


def splits_of(table):
    return [*table.cv, table.check]


def bookings(n_rows=N):
    """Prices drift, so neighbouring days tell a price that no later day would."""
    random = np.random.default_rng(0)
    day = np.arange(n_rows) // 3
    price = 100 + day + random.normal(0, 1, n_rows)
    when = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"when": when, "x": random.random(n_rows), "y": price})


def visits(n_people=150, seed=0):
    """A person has a trait that the target follows, and a height by which to know them."""
    random = np.random.default_rng(seed)
    person = random.permutation(np.repeat(np.arange(n_people), 6))
    trait, height = random.normal(0, 2, n_people), random.normal(170, 9, n_people)
    x = random.normal(size=len(person))
    y = x + trait[person] + random.logistic(size=len(person)) > 0
    return pd.DataFrame({"who": person, "height": height[person], "x": x, "y": y.astype(int)})


def sorted_noise():
    return pd.DataFrame({"x": np.random.default_rng(0).random(N), "y": np.arange(N) * 2 // N})


def assert_scores_later_rows(table, times):
    for train, test in splits_of(table):
        assert times[train].max() < times[test].min() and train.max() < test.min()
    assert max(test.max() for _, test in table.cv) < table.check[1].min()


ORDERS = {
    "forwards": lambda rows: rows,
    "backwards": lambda rows: rows[::-1],
    "some late": lambda rows: rows.iloc[np.argsort(np.arange(N) + 20 * np.sin(np.arange(N)))],
    "shop by shop": lambda rows: pd.concat([rows[0::3], rows[1::3], rows[2::3]]),
}
SPELLINGS = {
    "seconds": lambda when: (when - pd.Timestamp(0)).dt.total_seconds().astype(int) + when.index,
    "digits": lambda when: when.dt.strftime("%Y%m%d").astype(int),
    "months": lambda when: when.dt.strftime("%Y-%m"),
    "years": lambda when: 2000 + when.index // 50,
    "quarters": lambda when: [f"{2000 + n // 120}-Q{1 + n // 30 % 4}" for n in when.index],
    "gaps": lambda when: when.mask(when.index % 50 == 7),
}


@pytest.mark.parametrize("order", ORDERS)
def test_rows_in_time_order_are_scored_on_later_rows(tmp_path, order):
    table = table_of(tmp_path, ORDERS[order](bookings()))
    assert "in the order of 'when'" in " ".join(table.notes)
    assert_scores_later_rows(table, table.X["when"].to_numpy())
    assert np.ptp(table.y - table.X["when"]) < 10  # each row has kept its own target


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_times_may_be_spelt_as_numbers_or_text(tmp_path, spelling):
    rows = bookings()
    table = table_of(tmp_path, rows.assign(when=SPELLINGS[spelling](rows["when"])))
    assert "when" in table.X
    assert_scores_later_rows(table, np.arange(N))


def test_a_numbered_day_is_a_time_unless_it_starts_again(tmp_path):
    rows, day = bookings().drop(columns="when"), np.arange(N) // 3
    assert table_of(tmp_path, rows.assign(day=day)).in_time
    assert not table_of(tmp_path, rows.assign(day=day % 30)).in_time


def test_time_names_the_column_and_shuffle_ignores_the_order(tmp_path):
    mixed = bookings().sample(frac=1, random_state=0)
    assert not table_of(tmp_path, mixed).in_time
    assert not table_of(tmp_path, bookings(), "--shuffle").in_time
    table = table_of(tmp_path, mixed, "--time", "when")
    assert_scores_later_rows(table, table.X["when"].to_numpy())


def test_with_time_and_groups_no_group_is_on_both_sides(tmp_path):
    rows = bookings().assign(guest=np.arange(N) // 7)
    table = table_of(tmp_path, rows, "--time", "when", "--groups", "guest")
    assert_scores_later_rows(table, table.X["when"].to_numpy())
    assert not any(set(train // 7) & set(test // 7) for train, test in splits_of(table))


def test_classes_that_follow_each_other_in_time_get_a_question(tmp_path):
    with pytest.raises(ValueError, match="--shuffle"):
        table_of(tmp_path, bookings().assign(y=np.arange(N) < N / 2))


@pytest.mark.parametrize("rows", [slice(None, N // 3), slice(-N // 10, None)], ids=["old", "new"])
def test_a_class_of_one_period_is_not_dropped_from_the_scores_in_silence(tmp_path, rows):
    y = np.arange(N) % 2
    y[rows] = 2
    with pytest.raises(ValueError, match="'2' occur only early or only late"):
        table_of(tmp_path, bookings().assign(y=y))


def test_a_key_beside_time_is_grouped_if_it_fixes_the_target_and_else_named(tmp_path):
    who, rows = np.arange(N) // 12, bookings()
    rows = rows.assign(person_id=who, when=np.tile(rows["when"][:36:3], N // 12))
    level = np.random.default_rng(0).normal(size=N)[who]
    fixed = table_of(tmp_path, rows.assign(y=level))
    assert not fixed.in_time and np.array_equal(fixed.groups, who)
    assert "later rows." not in " ".join(fixed.notes)
    moving = table_of(tmp_path, rows.assign(y=level + 3 * rows["x"]))
    assert moving.in_time and "--groups 'person_id'" in " ".join(moving.notes)


def test_groups_hide_neither_a_time_order_nor_another_key(tmp_path):
    notes = table_of(tmp_path, bookings().assign(shop=np.arange(N) % 7), "--groups", "shop").notes
    assert "--time 'when'" in " ".join(notes)
    rows = visits()
    table = table_of(tmp_path, rows.assign(batch=np.arange(len(rows))), "--groups", "batch")
    assert "who" not in table.X and len(set(table.groups)) == 150


def test_a_long_key_and_a_column_that_goes_with_a_sorted_target_are_no_times(tmp_path):
    rows = sorted_noise().assign(customerid=10**9 + 1000 * np.arange(N))
    assert list(table_of(tmp_path, rows).X) == ["x"]
    y = np.sort(rows["x"])
    assert not table_of(tmp_path, pd.DataFrame({"wait_time": y + rows["x"] / 9, "y": y})).in_time


def test_a_few_people_with_many_rows_each_are_groups(tmp_path):
    who = np.arange(N) // 60
    table = table_of(tmp_path, sorted_noise().assign(person_id=who, y=who % 2))
    assert np.array_equal(table.groups, who)


def test_the_estimate_of_a_forecast_is_that_of_later_rows(tmp_path):
    rows = bookings(N + N // 5)
    rows[:N].to_csv(tmp_path / "t.csv", index=False)
    argv = ("t.csv", "--target", "y", *QUICK)
    told, model, _ = tuned(
        tmp_path, *argv[:3], "--estimator", "xgboost", "--n-iter", 1, "--workers", 1
    )
    later = root_mean_squared_error(rows["y"][N:], model.predict(rows[N:]))
    assert -told["estimate"] == pytest.approx(later, rel=0.25)
    assert -tuned(tmp_path, *argv, "--shuffle")[0]["estimate"] < later / 3


COUNTERS = {
    "RowNumber": np.arange(1, N + 1),
    "customerid": 15_000_000 + np.random.default_rng(0).integers(1, 900, N).cumsum(),
    "loan_no": 7000 - 10 * np.arange(N),
    "ticket": np.where(np.arange(N) % 40 == 3, np.nan, np.arange(N)),
    "joined": np.concatenate([np.arange(N // 2), np.arange(N // 2)]),
    "SK_ID_CURR": 100_000 + 3 * np.arange(N),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_known_by_its_values_and_use_keeps_it(tmp_path, name):
    rows = sorted_noise().assign(**{name: COUNTERS[name]})
    table = table_of(tmp_path, rows)
    assert list(table.X) == ["x"] and repr(name) in " ".join(table.notes)
    kept = table_of(tmp_path, rows, "--use", name)
    assert name in kept.X and (name == "joined" or kept.giveaways == [name])


def test_a_counter_is_known_after_the_rows_were_shuffled_or_copied(tmp_path):
    rows = sorted_noise().assign(loan_no=np.arange(N))
    for changed in (rows.sample(frac=1, random_state=0), pd.concat([rows, rows[::2]])):
        assert list(table_of(tmp_path, changed).X) == ["x"]


@pytest.mark.parametrize("seed", range(5))
def test_measures_and_categories_are_no_counters_and_no_keys(tmp_path, seed):
    random = np.random.default_rng(seed)
    age, town = random.integers(18, 80, N), random.integers(25, size=N)
    salary = random.lognormal(11, 0.5, N).astype(int)
    y = np.sin(age / 9) + random.normal(size=25)[town] + np.log(salary) + random.normal(0, 0.2, N)
    towns = [chr(65 + each) + "ville" for each in town]
    rows = pd.DataFrame({"age": age, "town": towns, "salary": salary, "y": y})
    for each in (rows, *map(rows.sort_values, rows)):
        table = table_of(tmp_path, each)
        assert (list(table.X), table.groups) == (["age", "town", "salary"], None)


KEYS = {
    "numbers": lambda who: who,
    "sparse numbers": lambda who: who * 7919 % 100_003,
    "codes": lambda who: who.map("P{:04}".format),
    "names": lambda who: who.map(lambda n: f"{chr(65 + n % 26)}. {'Ab' * (1 + n // 26)}"),
}


@pytest.mark.parametrize("has_classes", [True, False])
@pytest.mark.parametrize("kind", KEYS)
def test_a_repeated_key_keeps_its_rows_in_one_fold(tmp_path, kind, has_classes):
    rows = visits()
    y = rows["y"] if has_classes else rows["y"] + rows["x"] / 9
    table = table_of(tmp_path, rows.assign(who=KEYS[kind](rows["who"]), y=y))
    assert list(table.X) == ["height", "x"] and "the same 'who'" in " ".join(table.notes)
    who = rows["who"].to_numpy()
    assert not any(set(who[train]) & set(who[test]) for train, test in splits_of(table))


def test_a_key_that_recalls_nothing_or_that_use_names_makes_no_groups(tmp_path):
    rows = visits()
    assert table_of(tmp_path, rows.assign(y=rows["x"] > 0)).groups is None
    table = table_of(tmp_path, rows, "--use", "who")
    assert table.groups is None and "who" in table.X


def test_the_estimate_with_a_repeated_key_is_that_of_new_people(tmp_path):
    visits(400).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "space.json").write_text(json.dumps({"n_estimators": [60], "max_depth": [8]}))
    argv, new = ("t.csv", "--target", "y", *QUICK[:6]), visits(400, seed=1)
    told, model, _ = tuned(tmp_path, *argv)
    loss = log_loss(new["y"], model.predict_proba(new))
    assert -told["estimate"] == pytest.approx(loss, abs=3 * told["estimate_error"])
    assert -tuned(tmp_path, *argv, "--use", "who")[0]["estimate"] < 0.8 * loss


@pytest.mark.parametrize("n_rows", [N, 4000])
def test_copies_of_a_row_stay_in_its_fold(tmp_path, n_rows):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((n_rows, 2)), columns=["x", "z"])
    rows["y"] = random.random(n_rows) < 0.2
    table = table_of(tmp_path, pd.concat([rows, *[rows[rows["y"]]] * 3]))
    x = table.X["x"].to_numpy()
    assert not any(set(x[train]) & set(x[test]) for train, test in splits_of(table))
    assert all(0.35 < table.y[test].mean() < 0.65 for _, test in splits_of(table))


def test_rows_that_are_equal_by_chance_are_no_copies(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(4, size=(N, 4)), columns=list("abcy"))
    assert table_of(tmp_path, rows).groups is None


def test_copies_in_a_sparse_file_stay_in_one_fold(tmp_path):
    lines = [f"{n % 2} {1 + n % 7}:{n + 1} {8 + n % 11}:{n / 7}\n" for n in range(100)]
    (tmp_path / "t.svm").write_text("".join(lines * 2))
    assert "100 row(s) repeat another" in shmtune(tmp_path, "plan", "t.svm", *QUICK).err


LEAKS = {
    "a word": lambda y, noise: np.where(y, "refund", "none"),
    "a number": lambda y, noise: 5 * y + noise,
    "a gap": lambda y, noise: np.where(y, noise, np.nan),
    "nearly": lambda y, noise: y ^ (noise < 0.02),
}


@pytest.mark.parametrize("share", [0.5, 0.25])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_gives_the_target_away_is_found(tmp_path, leak, share):
    random = np.random.default_rng(0)
    y = random.random(N) < share
    rows = pd.DataFrame({"hint": y + random.normal(size=N), "y": y})
    assert table_of(tmp_path, rows.assign(leak=LEAKS[leak](y, random.random(N)))).giveaways == [
        "leak"
    ]


def test_a_giveaway_is_named_beside_the_score(tmp_path):
    price = np.random.default_rng(0).lognormal(size=N)
    sorted_noise().assign(y=price, tax=price / 5).to_csv(tmp_path / "t.csv", index=False)
    status, out, _ = shmtune(tmp_path, "run", "t.csv", "--target", "y", *QUICK)
    *_, estimate, warning = out.splitlines()
    assert status == 0 and "Baseline" in estimate and "--drop 'tax'" in warning


@pytest.mark.parametrize("name", ["adult", "bank", "housing"])
def test_public_tables_keep_all_their_columns(tmp_path, real_frame, name):
    X, y = real_frame(name)
    table = table_of(tmp_path, X.assign(y=y))
    assert (table.X.shape[1], table.in_time, table.giveaways) == (X.shape[1], False, [])
