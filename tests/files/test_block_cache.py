"""A CSV's blocks are kept between the passes, and that changes no result."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from shmtune import load_dataset
from shmtune.files import block_cache, delimited
from shmtune.memory import memory_file

USUAL = ["7", "2.5", "red", "true", "2024-01-31"]
ODD = ["", "NA", "nan", " 3", "1.5", "1e3", "0x1f", "0X1F", "-999", "?", str(2**60 + 1), "9" * 20]


@pytest.fixture
def parsed(monkeypatch):
    """The offset of each block that is parsed."""
    offsets, parse = [], delimited._Parser.parse

    def counted(self, offset, block):
        offsets.append(offset)
        return parse(self, offset, block)

    monkeypatch.setattr(delimited._Parser, "parse", counted)
    return offsets


def text_of(rows):
    return "a,b,c,d,e\n" + "".join(",".join(row) + "\n" for row in rows)


def outcome(path, **options):
    try:
        return load_dataset(path, **options)[0]
    except ValueError as error:
        return pd.DataFrame([str(error)])


def test_a_clean_file_is_parsed_once_though_its_integers_have_a_missing_value(
    write, small_blocks, parsed
):
    X, _ = load_dataset(write(text_of([USUAL] * 300 + [["NA", *USUAL[1:]]])))
    np.testing.assert_array_equal(X["a"], [7] * 300 + [np.nan])
    assert len(parsed) == len(set(parsed)) > 10


def test_only_the_block_that_belies_the_guess_is_parsed_again(write, small_blocks, parsed):
    X, _ = load_dataset(write(text_of([USUAL] * 300 + [["0.5", *USUAL[1:]]] + [USUAL] * 50)))
    assert X["a"].tolist() == [7] * 300 + [0.5] + [7] * 50
    assert len(parsed) == len(set(parsed)) + 1


@pytest.mark.parametrize("free", [0, 5000])
def test_blocks_are_not_kept_in_memory_that_the_data_needs(
    write, small_blocks, parsed, monkeypatch, free
):
    monkeypatch.setattr(block_cache, "free_bytes", lambda: free)
    assert len(load_dataset(write(text_of([USUAL] * 300)))[0]) == 300
    assert len(parsed) == 2 * len(set(parsed))


@pytest.mark.parametrize("n_words", [127, 128, 129, 32768, 32769])
def test_narrow_indices_lose_no_word(write, n_words):
    words = [f"w{number}w" for number in range(n_words)]
    assert load_dataset(write("\n".join(["a", *words])), text="a")[0]["a"].tolist() == words


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("seed", range(24))
def test_kept_blocks_give_what_a_second_parse_gives(write, small_blocks, monkeypatch, seed):
    random, rows = np.random.default_rng(seed), [list(USUAL) for _ in range(260)]
    rows[210][0], rows[250][0] = ODD[seed % len(ODD)], "" if seed < len(ODD) else "7"
    rows[random.integers(260)][random.integers(5)] = random.choice(ODD[:3])
    options = {"missing": ["-999", "?"]} if random.random() < 0.3 else {}
    kept = outcome(path := write(text_of(rows)), **options)
    monkeypatch.setattr(block_cache.BlockCache, "admits", lambda *sizes: False)
    assert_frame_equal(kept, outcome(path, **options), check_exact=True)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_quoted_line_ends_survive_arrows_own_cuts(write, monkeypatch, end):
    monkeypatch.setattr(delimited, "_CACHED", 41)
    words = [f"a{end}{'b' * (1 + row % 7)}" for row in range(200)]
    text = "note,n\n" + "".join(f'"{word}",{row}\n' for row, word in enumerate(words))
    assert load_dataset(write(text))[0]["note"].tolist() == words


def test_memory_that_others_take_meanwhile_is_an_error(write, monkeypatch):
    path, free = write("a\n" + "1\n" * 200_000), iter([1 << 40])
    monkeypatch.setattr(memory_file, "free_bytes", lambda: next(free, 0))
    with pytest.raises(MemoryError, match=r"No room for 1\.6 MB"):
        load_dataset(path)
