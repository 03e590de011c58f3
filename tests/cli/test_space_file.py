from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shmtune.cli.space_file import read_space

JSON = '{"a": [1, null, [2, 3]], "b": {"int": [2, 4]}, "c": {"uniform": [0.5, 1]}, "d": "x"}'


def read(tmp_path, content, name="space.json"):
    (tmp_path / name).write_bytes(content)
    return read_space(str(tmp_path / name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_gives_lists_and_ranges_that_include_their_ends(tmp_path, encoding):
    space = read(tmp_path, JSON.encode(encoding))
    assert (space["a"], space["d"]) == ([1, None, (2, 3)], ["x"])
    assert (space["b"].support(), space["c"].support()) == ((2, 4), (0.5, 1))


def test_toml_from_windows_is_read(tmp_path):
    text = "# rates\r\nrate = {loguniform = [1e-3, 0.1]}\r\n"
    space = read(tmp_path, text.encode("utf-8-sig"), "SPACE.TOML")
    assert space["rate"].median() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ("[]", "must give each parameter"),
        ('{"a": [1], "a": [2]}', "2 times"),
        ('{"a": []}', "empty"),
        ('{"a": ["0,5"]}', "write numbers without quotes"),
        ('{"a": {"log_uniform": [1, 2]}}', "Did you mean loguniform?"),
        ('{"a": {"uniform": [2, 1]}}', "below"),
        ('{"a": {"uniform": [0, NaN]}}', "two numbers"),
        ('{"a": {"loguniform": [0, 1]}}', "above 0"),
        ('{"a": {"int": [0.5, 3]}}', "whole"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, text, words):
    with pytest.raises(ValueError, match=f"space.json: .*{words}"):
        read(tmp_path, text.encode())


@given(st.integers(0, len(JSON)), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_bytes_give_a_space_or_a_value_error(tmp_path_factory, start, n_lost, noise):
    damaged = JSON.encode()[:start] + noise + JSON.encode()[start + n_lost :]
    with suppress(ValueError):
        assert read(tmp_path_factory.getbasetemp(), damaged)
