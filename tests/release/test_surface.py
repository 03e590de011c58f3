"""Pins the public names, signatures and flags. A line of surface.txt may grow, and never go."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import shmtune
import shmtune.graph
from shmtune.cli import main

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (shmtune, shmtune.graph)
    for name in module.__all__
}
COMMANDS = ("run", "predict", "plan", "report", "bench")
each_name = pytest.mark.parametrize("name", PUBLIC)


def members(name):
    """The thing itself, and the public members that it does not owe to another library."""
    found = {name: PUBLIC[name]}
    for owner in reversed(getattr(PUBLIC[name], "__mro__", ())):
        if owner.__module__.startswith("shmtune"):
            own = (key for key in vars(owner) if not re.fullmatch(r"_.*|set_\w+_request", key))
            found |= {f"{name}.{key}": getattr(PUBLIC[name], key) for key in own}
    defaults = {f"{name}.{argument}" for argument in inspect.signature(PUBLIC[name]).parameters}
    return {label: found[label] for label in sorted(found.keys() - defaults)}


def described(name, member):
    if not callable(member):
        return name
    signature = inspect.signature(member)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def flags(command, capsys):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    listed = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
    found = re.findall(r"(?<![\w-])-[\w-]+", " ".join(listed))
    return " ".join(["shmtune", *command, *sorted(found)])


def test_the_surface_is_the_pinned_one(capsys):
    lines = [described(*each) for name in PUBLIC for each in members(name).items()]
    lines += [flags(command, capsys) for command in ([], *([each] for each in COMMANDS))]
    assert lines == Path(__file__).with_name("surface.txt").read_text().splitlines()


@each_name
def test_arguments_are_explicit_and_typed(name):
    for label, member in members(name).items():
        if callable(member):
            for each in inspect.signature(member).parameters.values():
                assert each.name in ("self", "cls") or each.annotation is not each.empty, label
                assert each.kind is not each.VAR_POSITIONAL, label
                # scikit-learn's way to pass fit parameters on
                assert each.kind is not each.VAR_KEYWORD or each.name == "params", label


@each_name
def test_the_docstring_names_every_argument(name):
    heads = re.findall(r"^\w+(?:, \w+)*(?= :|$)", inspect.getdoc(PUBLIC[name]), re.MULTILINE)
    documented = {each for head in heads for each in head.split(", ")}
    assert documented >= set(inspect.signature(PUBLIC[name]).parameters)
    assert "Examples" in documented


@each_name
def test_the_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for label, member in members(name).items():
        text, names = inspect.getdoc(member) or "", {"__name__": "__main__"}
        runner.run(doctest.DocTestParser().get_doctest(text, names, label, None, 0))
    assert runner.tries > 0
    assert runner.failures == 0


def fresh(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_nothing_else_is_exported():
    names = fresh("import shmtune; print(*dir(shmtune))")
    assert [name for name in names if not name.startswith("_")] == sorted(shmtune.__all__)


@pytest.mark.parametrize("statement", ["import shmtune", "from shmtune import *"])
def test_importing_loads_no_heavy_library(statement):
    loaded = fresh(f"{statement}; import sys; print(*sys.modules)")
    assert not {"numba", "xgboost", "optuna", "dask", "distributed", "cupy"} & set(loaded)


def test_type_checkers_are_told_to_read_the_annotations():
    assert files(shmtune).joinpath("py.typed").is_file()
