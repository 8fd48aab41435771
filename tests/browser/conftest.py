"""One JupyterLab, browser and kernel for all the tests of a process."""

import pytest
from playwright.sync_api import sync_playwright

from tests.browser.lab import Notebook, chromium, jupyter_lab
from tests.views.gpu_trace import gpu_trace_text

_SETUP = "trace = pv.example(); events = trace.events; gpu = pv.load('gpu.json')"


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def browser(playwright):
    with chromium(playwright) as browser:
        yield browser


@pytest.fixture(scope="session")
def _session_notebook(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "gpu.json").write_text(gpu_trace_text())
    with jupyter_lab(folder) as url_of:
        yield Notebook(browser, folder, url_of, setup=_SETUP)


@pytest.fixture
def notebook(_session_notebook):
    """Its kernel has `pv`, the example as `trace` and `events`, and `gpu_trace_text` as `gpu`."""
    yield _session_notebook
    errors, _session_notebook.errors[:] = list(_session_notebook.errors), []
    assert not errors
