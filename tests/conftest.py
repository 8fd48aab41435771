"""Fixtures that every test folder shares."""

import functools
import gc
import warnings
from pathlib import Path

import pytest

import profviz as pv

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_finish():
    """Each recording and each full collection searches the heap, and would visit all that was imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of public traces and fault cases that lies beside the clone."""
    if not (SHARED / "traces" / "manifest.json").exists():
        pytest.skip("the public traces are not in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def shared_trace(shared):
    """Load a public trace once, by its name without `.json.gz`."""

    @functools.cache
    def load(name):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pv.TraceWarning)
            return pv.load(shared / "traces" / f"{name}.json.gz", progress=False)

    return load


@pytest.fixture(scope="session")
def example():
    return pv.example()
