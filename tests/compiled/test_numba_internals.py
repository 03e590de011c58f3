"""`shmtune.compiled` builds on Numba's private names. These tests say which one has changed."""

import os
import re
import runpy
from inspect import isfunction

import numpy as np
import pytest
from numba import njit
from numba.core import caching

from shmtune.compiled import disk, program

SOURCE = """
from shmtune.compiled.jit import entry, entry_with_short_loops, inlined, kernel

@inlined
def twice(number):
    return 2 * number

@kernel
def add_up(numbers, start):
    total = start
    for i in range(len(numbers)):
        total += twice(numbers[i])
    return total

@entry
def long(numbers):
    return add_up(numbers, 1) + add_up(numbers, 2)

@entry_with_short_loops
def short(numbers):
    return add_up(numbers, 1) + add_up(numbers, 2)
"""
NUMBERS = np.arange(100)
EXPECTED = 4 * NUMBERS.sum() + 3
OVERRIDES = [
    (kind, name)
    for kind in (program.Program, program.Part, disk._Files, disk.EntryCache)
    for name, value in vars(kind).items()
    if isfunction(value) and not name.startswith("__")
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (path := tmp_path / "kernels.py").write_text(SOURCE)
    return path


def test_numba_still_calls_every_method_that_is_overridden(source, monkeypatch):
    unused = {f"{kind.__name__}.{name}" for kind, name in OVERRIDES}

    def noting(method):
        def noted(*given):
            unused.discard(method.__qualname__)
            return method(*given)

        return noted

    for kind, name in OVERRIDES:
        assert hasattr(kind.__base__, name), f"Numba no longer has {name}"
        monkeypatch.setattr(kind, name, noting(vars(kind)[name]))
    for _ in ("compile", "load"):
        assert runpy.run_path(source)["long"](NUMBERS) == EXPECTED
    assert not unused, "Numba no longer calls these"


def test_numba_still_has_every_attribute_that_is_replaced(source):
    runpy.run_path(source)["long"](NUMBERS)
    (loaded := runpy.run_path(source)["long"])(NUMBERS)
    (compiled,), plain = loaded.overloads.values(), njit(loaded.py_func)
    for owner, name in [
        (plain, "_cache"),
        (plain, "get_call_template"),
        (caching.FunctionCache, "_impl_class"),
        (caching.FunctionCache(loaded.py_func)._cache_file, "_source_stamp"),
        (type(compiled.library), "_get_module_for_linking"),
    ]:
        assert hasattr(owner, name), f"Numba no longer has {name}"


def test_the_first_choice_of_folder_is_numbas_own(source, tmp_path, monkeypatch):
    function = runpy.run_path(source)["twice"].py_func
    for chosen in ("", str(tmp_path / "chosen")):
        monkeypatch.setattr("numba.config.CACHE_DIR", chosen)
        assert str(disk.first_choice(function)) == njit(cache=True)(function).stats.cache_path


def test_a_source_that_is_only_touched_is_not_compiled_again(source):
    runpy.run_path(source)["long"](NUMBERS)
    os.utime(source, (0, 0))
    again = runpy.run_path(source)["long"]
    assert again(NUMBERS) == EXPECTED
    assert len(again.stats.cache_hits) == 1


@pytest.mark.parametrize(("name", "has_vectors"), [("long", True), ("short", False)])
def test_an_entry_is_optimised_as_one_program(name, has_vectors, source):
    made = runpy.run_path(source)
    assert made[name](NUMBERS) == EXPECTED
    (code,) = made[name].inspect_llvm().values()
    defined = re.findall(r"^define.*", code, re.MULTILINE)
    assert sum("add_up" in line for line in defined) == 1, "a kernel is compiled once, by itself"
    assert not any("twice" in line for line in defined), "an inlined kernel leaves no function"
    assert ("vector.body" in code) == has_vectors
    assert "NRT_incref" not in code
