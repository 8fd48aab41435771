"""How profviz's speed and memory compare with `json.load` and HolisticTraceAnalysis.

    python -m benchmarks.speed [--folder DIR] [--small] [--hta PYTHON]

Every figure comes from a fresh process. The inputs are made once, in the folder, from ../shared.
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from benchmarks.explorer_speed import measure_explorer

SHARED = Path(__file__).resolve().parents[2] / "shared"
ROUNDS = 3

_CHILD = """
import json, resource, sys, time, warnings
warnings.simplefilter("ignore")
path = sys.argv[1]
{setup}
if path:  # The disk is not what is measured.
    with open(path, "rb") as file:
        while file.read(1 << 20): pass
began = time.perf_counter()
{work}
seconds = time.perf_counter() - began
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, peak / 1e6]))
"""
_PROFVIZ = "import profviz as pv; pv.load"
_LOAD = "pv.load(path, progress=False).events"
_ANSWER = "trace = pv.load(path, progress=False); trace.summary(); trace.findings()"
_FIVE_STEPS = "pv.load(path, steps=range(1000, 1005), progress=False).events"
_SOURCE = "from profviz.views.explorer.trace.trace_data import TraceSource"
_OPENED = (
    f"{_PROFVIZ}; trace, other = (pv.load(path, progress=False) for _ in 'ab'); pv.diff; import scipy.special"
)
_ANALYSES = {
    **{name: f"trace.{name}()" for name in ("ops", "links", "modules", "devices", "idle", "findings")},
    "the flame tree": "TraceSource(trace._tables).table('flame', 'top-down', 'user')",
    "a diff": "pv.diff(trace, other).table()",
}
_HTA = """
from hta.trace_analysis import TraceAnalysis
import os
"""


def measure(path, work, setup="", python=sys.executable, rounds=ROUNDS):
    """The least time and the least peak memory (MB) of a few fresh processes."""
    script = _CHILD.format(setup=textwrap.dedent(setup), work=work)
    runs = [
        subprocess.run([python, "-c", script, path], capture_output=True, text=True, check=True)
        for _ in range(rounds)
    ]
    return [
        min(column) for column in zip(*(json.loads(run.stdout.splitlines()[-1]) for run in runs), strict=True)
    ]


def tiled(source, copies, path):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        tool = SHARED / "tools" / "tile_trace.py"
        subprocess.run([sys.executable, tool, SHARED / "traces" / source, str(copies), path], check=True)
    return path


def report(what, value, base, target=None):
    verdict = (
        "" if target is None else f"target {target:.3g}: {'met' if value / base <= target else 'MISSED'}"
    )
    print(f"{what:48}{value:9.2f} /{base:9.2f} ={value / base:6.2f}  {verdict}", flush=True)


def against_json(name, path, work, targets=(None, None)):
    opener = "gzip.open" if path.suffix == ".gz" else "open"
    sides = [(f"json.load({opener}(path, 'rb'))", "import gzip"), (work, _PROFVIZ)]
    # In turns, since a shared machine's speed drifts.
    turns = [[measure(path, *side, rounds=1) for side in sides] for _ in range(ROUNDS)]
    base, ours = np.min(turns, axis=0)
    for unit, value, of_json, target in zip(("s", "MB"), ours, base, targets, strict=True):
        report(f"{name}, {unit}, to json.load", value, of_json, target)
    return ours[0], base[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "profviz-bench")
    parser.add_argument("--small", action="store_true", help="leave out the files of 2.3 and 10 GB")
    parser.add_argument("--hta", help="the Python of an environment that has HolisticTraceAnalysis")
    options = parser.parse_args()
    folder = options.folder
    large = tiled("cuda_ns_resolution.json.gz", 15, folder / "cuda" / "large.json")
    if not (zipped := folder / "large.json.gz").exists():
        with large.open("rb") as plain, gzip.open(zipped, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)

    # The first large file on a machine compiles the scanner, which is no part of a load.
    measure(large, _ANSWER, _PROFVIZ, rounds=1)
    load_s, json_s = against_json("load 233 MB", large, _LOAD, (0.35, 1 / 3))
    against_json("with summary and findings", large, _ANSWER, (0.6, None))
    against_json(
        "with its report", large, f"{_ANSWER}; trace.to_html({str(folder / 'report.html')!r})", (1, None)
    )
    against_json("load it gzipped", zipped, _LOAD)
    against_json("load CPU with stacks", tiled("transformer/after.json.gz", 10, folder / "cpu.json"), _LOAD)
    if options.hta:
        hta_s, _ = measure(large, "TraceAnalysis(trace_dir=os.path.dirname(path))", _HTA, options.hta, 1)
        report("load 233 MB, s, to HolisticTraceAnalysis", load_s, hta_s, 0.1)

    saved = folder / "large.profviz"
    measure(large, f"pv.load(path, progress=False).save({str(saved)!r})", _PROFVIZ, rounds=1)
    report("reopen .profviz, s, to json.load", measure(saved, _LOAD, _PROFVIZ)[0], json_s, 0.1)
    report("its size, MB, to gzipped JSON", saved.stat().st_size / 1e6, zipped.stat().st_size / 1e6, 1)
    setup = f"{_OPENED}; {_SOURCE}"
    for name, work in _ANALYSES.items():
        report(
            f"{name}, s, to json.load",
            measure(saved, work, setup)[0],
            json_s,
            0.15 if name == "a diff" else None,
        )
    bare, used, pandas = (
        measure("", work, rounds=5)[0] for work in ("import profviz", _PROFVIZ, "import pandas")
    )
    report("import profviz, s, to import pandas", bare, pandas, 1.3)
    report("and its first use, s, to import pandas", used, pandas)

    paint_s, held_s, frames_ms = measure_explorer(saved)
    report("cell to painted explorer, s, to json.load", paint_s, json_s, 0.4)
    report("cell to last table, s, to json.load", held_s, json_s, 0.6)
    for view, ms in frames_ms.items():
        report(f"{view} pan or zoom, p95 ms, to 16", ms, 16, 1)
    if options.small:
        return
    huge = tiled("cuda_ns_resolution.json.gz", 150, folder / "huge.json")
    huge_s, huge_mb = measure(huge, _LOAD, _PROFVIZ, rounds=1)
    report("load 2.3 GB, s, to json.load of as many bytes", huge_s, 10 * json_s, 0.25)
    alone = f"{_PROFVIZ}; import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    if sys.platform == "linux":
        report("load 2.3 GB, s, to one core", huge_s, measure(huge, _LOAD, alone, rounds=1)[0])
    report(
        "2.3 GB with summary and findings, s, to json.load",
        measure(huge, _ANSWER, _PROFVIZ, rounds=1)[0],
        10 * json_s,
        0.4,
    )
    vast = tiled("cuda_ns_resolution.json.gz", 650, folder / "vast.json")
    vast_s, vast_mb = measure(vast, _FIVE_STEPS, _PROFVIZ, rounds=1)
    report("five steps of 10 GB, MB, to 600", vast_mb, 600, 1)
    report("five steps of 10 GB, s, to json.load of as many", vast_s, 650 / 15 * json_s, 0.1)
    report("load 2.3 GB, MB, to 2,500", huge_mb, 2500, 1)
    huge_paint_s, huge_held_s, frames_ms = measure_explorer(huge)
    report("2.3 GB cell to painted, s, to 233 MB", huge_paint_s, paint_s, 3)
    report("2.3 GB cell to last table, s, to its load", huge_held_s, huge_s)
    for view, ms in frames_ms.items():
        report(f"2.3 GB {view} pan or zoom, p95 ms, to 16", ms, 16, 1)


if __name__ == "__main__":
    main()
