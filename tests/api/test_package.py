"""What importing the package costs, and the examples in its docstrings."""

import ast
import doctest
import importlib
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import profviz as pv
from tests.callgrind_samples import sample_counts

MODULES = [
    found.name
    for found in pkgutil.walk_packages(pv.__path__, "profviz.")
    if not found.name.endswith("__main__")
]
DOCTESTS = [
    test
    for name in MODULES
    for test in doctest.DocTestFinder().find(importlib.import_module(name))
    if test.examples
]
# Running an example clears its names, and a test may be run twice.
MODULE_NAMES = {test.name: dict(test.globs) for test in DOCTESTS}


def test_importing_and_analysing_load_neither_torch_nor_the_widget_stack():
    script = "import sys, profviz as pv; pv.example().summary(); print(*sys.modules)"

    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()

    assert "profviz" in loaded
    assert not {"torch", "ipywidgets", "anywidget", "plotly"} & set(loaded)


def test_the_public_names_are_listed_before_any_is_used():
    script = "import profviz as pv; print(*dir(pv))"

    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert {"load", "Trace", "TraceError"} <= set(pv.__all__) <= set(listed.stdout.split())


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(pv.__file__).read_text())

    typed = {node.names[0].asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}

    assert typed - {None} == set(pv.__all__)
    assert (Path(pv.__file__).parent / "py.typed").exists()


def test_the_version_is_the_project_s():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    assert pv.__version__ == project["version"]


def test_a_star_import_gives_the_public_names_and_a_typo_is_an_attribute_error():
    names = {}
    exec("from profviz import *", names)

    assert names.keys() - {"__builtins__"} == set(pv.__all__)
    with pytest.raises(AttributeError, match="no attribute 'laod'"):
        _ = pv.laod


def test_every_public_name_has_an_example():
    assert set(pv.__all__) <= {test.name.rpartition(".")[2] for test in DOCTESTS}


def test_every_public_method_has_an_example(example, tmp_path):
    example.save(tmp_path / "rank0.profviz")
    things = [example, pv.diff(example, example), pv.load_ranks(tmp_path), sample_counts(), pv.record()]
    things += [getattr(thing, name) for thing in things for name in ("show", "plot") if hasattr(thing, name)]

    lacking = [
        f"{type(thing).__name__}.{name}"
        for thing in things
        for name, member in vars(type(thing)).items()
        if (name == "__call__" or not name.startswith("_")) and ">>>" not in (member.__doc__ or "")
    ]

    assert lacking == []


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_a_docstring_example_runs_as_written(test, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test.globs = MODULE_NAMES[test.name] | {"pv": pv, "trace": example, "counts": sample_counts()}
    report = []

    failed = doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed

    assert not failed, "".join(report)
