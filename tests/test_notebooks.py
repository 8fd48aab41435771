"""Every notebook runs to its end, and finds what its text says."""

import io
import json
import os
import shutil
import tarfile
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import profviz as pv
from tests.capture.features import HAS_ALL_THREADS, SEES_INTO_GRAPHS

ROOT = Path(__file__).parent.parent
NOTEBOOKS = {path.stem: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}

# Counts and not times, except in traces that were recorded beforehand.
FINDINGS = {
    "01-tour": """
assert 'example_lm.py:19' in finding['message'] and 'from 443 ms to about 347 ms' in finding['message']
assert round(finding['saving_ns'] / 3e6) == 96 and 'mixer ×24 is 97.0 ms faster' in change.summary()
assert trace.lines().loc[0, 'text'].strip() == 'current = inputs[:, token]'
""",
    "02-slow-backward": """
assert costs.loc[('EmbeddingBackward0', 'features.table'), 'calls'].sum() == 5 * FIELDS
assert change.table('module', 'calls').loc[0, ['module', 'work']].tolist() == ['features.table', 'less']
""",
    "03-did-it-help": """
assert change.table('module', 'calls').loc[0, ['module', 'work']].tolist() == ['model.1', 'less']
assert (len(compiled.graphs()), len(padded.graphs())) == (3, 1)
assert speed_up.table('module', 'calls').loc[0, ['module', 'work']].tolist() == ['model.normed.inner', 'less']
assert fused.totals().loc['instructions', 'verdict'] == 'faster'
""",
    "04-threads-and-rpc": """
assert (len(trace.rpc()), len(fixed.rpc())) == (4 * 32, 4)
assert fixed.rpc()[['remote_id', 'callback_id']].min().min() >= 0
assert server.process.returncode == 0
""",
    "05-cuda": """
assert change.table('phase').loc[0, ['key', 'verdict']].tolist() == ['data', 'faster']
assert fixed.memory_peak().query('device != "cpu"')['phase'].iloc[0] == 'forward'
assert 'waits 59.3 ms (33%)' in trace.summary() and '21% shorter' in change.summary()
assert job.stragglers().reset_index()['rank'][0] == 7
""",
    "06-mps": """
assert ops.loc['aten::item', 'calls'].max() == 128
assert fixed.ops(per_step=True)['calls'].max() < 128
""",
    "08-out-of-memory": """
assert 'The cause is its size' in failed.summary() and 'softmax(-1)' in failed.summary()
assert trace.findings()['kind'].tolist()[-1] == 'large_activation' and 'scores went from' in change.summary()
assert 'autograd graph is kept' in leak and 'memory_leak' not in mended.findings()['kind'].tolist()
assert abs(real_bytes / predicted_bytes - 1) < 0.05
""",
    "07-language-model": """
assert [int(one.ops().index.str.endswith('::bmm').sum()) for one in (trace, fused)] == [1, 0]
assert trace.modules(by='group').loc['model.model.layers.*.self_attn', 'instances'] == 24
assert cached.steps()['stage'].tolist() == ['prefill'] + ['decode'] * 5
steady = uncached.steps().query('is_steady and stage == "decode"').index
lengths = sorted({192 + steady[0], 192 + steady[-1]})
assert f"from [1, 1] to [1, {' to '.join(map(str, lengths))}]" in pv.diff(cached, uncached).summary()
""",
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One kernel imports torch once for all. `make binder` gives each notebook a new one."""
    folder = shutil.copytree(ROOT / "notebooks", tmp_path_factory.mktemp("copy") / "notebooks")
    # Finding the CPU's vector instructions would take most of a compilation's time.
    env = os.environ | {"TORCHINDUCTOR_VEC_ISA_OK": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    manager, client = start_new_kernel(startup_timeout=120, cwd=folder, env=env)
    client.stop_channels()
    yield manager
    manager.shutdown_kernel(now=True)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_bare(name):
    assert not any(cell.outputs for cell in code_cells(nbformat.read(NOTEBOOKS[name], as_version=4)))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_to_its_end_and_makes_its_finding(name, kernel, request):
    if name == "04-threads-and-rpc" and not HAS_ALL_THREADS:
        pytest.skip("this torch can't record all threads")
    if name == "03-did-it-help" and not SEES_INTO_GRAPHS:
        pytest.skip("this torch's compiler has other internals")
    notebook, start = nbformat.read(NOTEBOOKS[name], as_version=4), "%reset -f"
    if "PROFVIZ_TRACES" in NOTEBOOKS[name].read_text("utf-8"):
        start += f"\n%env PROFVIZ_TRACES={request.getfixturevalue('shared') / 'traces'}"
    if name == "04-threads-and-rpc":
        # Its server is the one thing that outlives a Run All.
        notebook.cells += nbformat.read(NOTEBOOKS[name], as_version=4).cells
    notebook.cells = [nbformat.v4.new_code_cell(start), *notebook.cells]
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS[name]))

    client = NotebookClient(notebook, kernel, timeout=300)
    kernel.client_class = "jupyter_client.asynchronous.AsyncKernelClient"
    try:
        client.execute()
    finally:
        client.kc.stop_channels()

    shown = [output.data for cell in code_cells(notebook) for output in cell.outputs if "data" in output]
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)


def pinned_url(source):
    repo, _, place = source.removeprefix("github.com/").partition(" at ")
    return f"https://raw.githubusercontent.com/{repo}/{place.replace(': ', '/')}"


def run_cuda_notebook(monkeypatch, download):
    monkeypatch.delenv("PROFVIZ_TRACES", raising=False)
    monkeypatch.setattr(urllib.request, "urlopen", download)
    cells, names = code_cells(nbformat.read(NOTEBOOKS["05-cuda"], as_version=4)), {}
    for cell in cells:
        exec(cell.source, names)
        yield names


def test_offline_the_cuda_notebook_says_so_and_runs_to_its_end(monkeypatch, capsys):
    def offline(url, timeout):
        raise urllib.error.URLError("no route")

    list(run_cuda_notebook(monkeypatch, offline))

    assert "could not be downloaded (<urlopen error no route>)" in capsys.readouterr().out


def test_the_cuda_notebook_downloads_the_files_that_the_manifest_pins(monkeypatch, shared):
    manifest = json.loads((shared / "traces" / "manifest.json").read_text())
    pinned = {pinned_url(about["source"]): name for name, about in manifest.items()}

    def download(url, timeout):
        return (shared / "traces" / pinned[url]).open("rb")

    names = next(run_cuda_notebook(monkeypatch, download))

    assert len(names["trace"].steps()) == len(names["fixed"].steps()) == 6


def test_the_cuda_notebook_takes_the_ranks_from_the_archive_that_the_manifest_pins(monkeypatch, shared):
    manifest, packed = json.loads((shared / "traces" / "manifest.json").read_text()), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name in [name for name in manifest if name.startswith("dlrm_8_ranks/")][:2]:
            source, _, member = manifest[name]["source"].partition("!")
            archive.add(shared / "traces" / name, member)

    def download(url, timeout):
        if url != pinned_url(source):
            raise urllib.error.URLError("no route")
        return io.BytesIO(packed.getvalue())

    with pytest.warns(pv.TraceWarning, match="gaps"):
        *_, names = run_cuda_notebook(monkeypatch, download)

    assert list(names["job"]) == [0, 1]


def test_binder_installs_every_dependency_from_conda():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = [line.strip(" -") for line in (ROOT / "binder" / "environment.yml").read_text().splitlines()]

    assert {requirement.partition(";")[0] for requirement in needed} <= set(listed)
