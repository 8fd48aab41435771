"""What importing the package costs, and the examples in its docstrings."""

import doctest
import importlib
import pkgutil
import subprocess
import sys

import pytest

import profviz as pv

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


def test_importing_and_analysing_load_neither_torch_nor_the_widget_stack():
    script = "import sys, profviz as pv; pv.example().summary(); print(*sys.modules)"

    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()

    assert "profviz" in loaded
    assert not {"torch", "ipywidgets", "anywidget", "plotly"} & set(loaded)


def test_every_public_name_has_an_example():
    assert set(pv.__all__) <= {test.name.rpartition(".")[2] for test in DOCTESTS}


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_a_docstring_example_runs_as_written(test, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test.globs = {"pv": pv, "trace": example}
    report = []

    failed = doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed

    assert not failed, "".join(report)
