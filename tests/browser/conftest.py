"""One JupyterLab, browser and kernel for all the tests of a module."""

import pytest

from tests.browser.lab import Notebook, chromium, jupyter_lab


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def open_notebook(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with jupyter_lab(folder) as url_of:
        yield lambda **options: Notebook(browser, folder, url_of, **options)


@pytest.fixture(scope="session")
def _session_notebook(open_notebook):
    notebook = open_notebook()
    notebook.run("trace = pv.example(); events = trace.events")
    return notebook


@pytest.fixture
def notebook(_session_notebook):
    """Its kernel has `pv`, and the example as `trace` and `events`."""
    yield _session_notebook
    errors, _session_notebook.errors[:] = list(_session_notebook.errors), []
    assert not errors


@pytest.fixture
def gpu_notebook(notebook, tmp_path):
    """Its kernel also has `gpu`: the trace of `gpu_trace_text`."""
    from tests.views.gpu_trace import gpu_trace_text

    (tmp_path / "gpu.json").write_text(gpu_trace_text())
    notebook.run(f"gpu = pv.load({str(tmp_path / 'gpu.json')!r})")
    return notebook
