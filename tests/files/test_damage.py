"""Damaged bytes give data or a ValueError that names the file or a column, and nothing else."""

import gzip
import warnings

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tf_examples import example, record, tfrecord

from shmtune import load_dataset
from shmtune.files.formats import FORMATS

NUMBERS = pd.DataFrame({"y": range(12), "x": [1.5, -2.0, 0.0] * 4})
TABLE = NUMBERS.assign(word=["a", 'b, "c"', "d\ne"] * 4, on="13/01/2024", flag="true")
PIECES = st.binary(max_size=3) | st.sampled_from([bytes([mark]) for mark in b'",;\n\r\\ :.-9e#'])
EDITS = st.lists(st.tuples(st.integers(0, 9999), st.sampled_from([0, 1, 1, 5, 9999]), PIECES))

quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def damaged(content, edits):
    for start, length, piece in edits[:4]:
        start %= len(content) + 1
        content = content[:start] + piece + content[start + length :]
    return content


def outcome(path, **options):
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return load_dataset(path, memory_limit="50MB", **options)[0]
    except MemoryError as error:
        assert "memory_limit" in str(error)
    except ValueError as error:
        assert type(error) is ValueError
        assert path in str(error) or "olumn" in str(error)
    return None


@pytest.mark.parametrize("format", FORMATS)
@quick
@given(edits=EDITS)
def test_any_damage_is_survived(write, encode, small_blocks, format, edits):
    content = encode(NUMBERS if format in ("npy", "svmlight") else TABLE, format)
    X = outcome(write(damaged(content, edits), "broken"), format=format)
    assert X is None or X.shape[0] > 0


@quick
@given(edits=EDITS, compress=st.booleans())
def test_a_damaged_tfrecord_never_gives_a_wrong_value(write, edits, compress):
    content = tfrecord(NUMBERS.to_dict("records"))
    X = outcome(write(damaged(gzip.compress(content, mtime=0) if compress else content, edits)))
    # A cut between two records cannot be noticed.
    if X is not None and list(X) == ["x", "y"]:
        assert X["y"].tolist() == list(range(len(X)))
        assert X["x"].tolist() == NUMBERS["x"][: len(X)].tolist()


@quick
@given(edits=EDITS)
def test_damage_behind_a_sound_checksum_is_survived(write, edits):
    sound = example({"n": [1, 2], "x": 0.5, "word": ["a", "b"]})
    X = outcome(write(record(sound) + record(damaged(sound, edits)), "broken"))
    assert X is None or len(X) == 2
