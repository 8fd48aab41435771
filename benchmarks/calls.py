"""Time every public call, command and tab on many kinds of input, and list the slowest first.

    python -m benchmarks.calls [--folder DIR] [--top N] [KIND ...]

Each kind comes in a usual size and in ten times that. A time is given as a share of Python's own parsing
of the same data, and as its growth from the one size to the other: 10 is linear, and 100 is quadratic.
The calls of one input run in one process, in the order of a user's, so the first pays for what they share.
"""

import argparse
import gzip
import inspect
import json
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

import profviz as pv
from benchmarks import nsight, ranks
from benchmarks.speed import tiled
from profviz.views.explorer.trace.trace_data import TraceSource
from tests.builders import span
from tests.nsight_exports import write_export
from tests.snapshots import Allocator, train

SIZES = (1, 10)
MOST_BYTES = 12 << 30


def frame(name, start, duration):
    return span(name, start, duration, "python_function")


def many_layers(size):
    count = 2000 * size
    for step in range(2):
        at = step * 20 * (count + 1)
        yield span(f"ProfilerStep#{step}", at, 20 * (count + 1), "user_annotation")
        yield frame("nn.Module: Net_0", at + 1, 10 * count + 5)
        for layer in range(count):
            yield frame(f"nn.Module: Linear_{layer}", at + 2 + 10 * layer, 9)
            yield span("aten::addmm", at + 3 + 10 * layer, 7, seq=step * count + layer, dims=[[8, 8]] * 3)
            yield span("AddmmBackward0", at + 20 * count + 8 - 10 * layer, 8, seq=step * count + layer, fwd=1)


def deep_stack(size):
    depth = 300 * size
    for level in range(depth):
        yield frame(f"model.py({level}): call{level}", 4 * level, 8 * (depth - level))
        yield span("aten::add", 4 * level + 1, 2)


def write_snapshot(path, size):
    path.write_bytes(pickle.dumps(train(Allocator(), 60 * size, layers=72).snapshot()))


def write_job(path, size):
    path.mkdir()
    ranks.write_ranks(path, 8 * size, 1)


KINDS = {
    "gpu.json": lambda path, size: tiled("workloads/nanogpt_h100.json.gz", size, path),
    "stacks.json": lambda path, size: tiled("workloads/timesformer_h100.json.gz", size, path),
    "training.json": lambda path, size: tiled("k2021jun_resnet50_w4.json.gz", size, path),
    "layers.json": lambda path, size: nsight.write_json(path, many_layers(size)),
    "depth.json": lambda path, size: nsight.write_json(path, deep_stack(size)),
    "nsight.sqlite": lambda path, size: write_export(path, list(nsight.events(50_000 * size))),
    "snapshot.pickle": write_snapshot,
    "ranks": write_job,
}


def parsing_seconds(path, size):
    """`json.load`'s time for the same events, or `pickle`'s for a snapshot."""
    if path.suffix == ".sqlite":
        path = nsight.write_json(path.with_suffix(".json"), nsight.events(50_000 * size))
    texts = (
        [gzip.decompress(one.read_bytes()) for one in path.iterdir()]
        if path.is_dir()
        else [path.read_bytes()]
    )
    return sum(
        seconds(partial(pickle.loads if path.suffix == ".pickle" else json.loads, one)) for one in texts
    )


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def calls_of(name, thing, folder):
    """Each public method with the arguments that it needs, `summary` first. Properties are followed."""
    members = dict(inspect.getmembers(type(thing)))
    for method in sorted((one for one in members if one[0] != "_"), key=lambda one: one != "summary"):
        label = f"{name}.{method}"
        if method == "plot":
            yield from calls_of(label, thing.plot, folder)
        elif method == "show":
            yield label, lambda: thing.show()._repr_mimebundle_()
        elif inspect.isfunction(members[method]):
            yield label, partial(getattr(thing, method), *arguments(thing, method, folder))


def arguments(thing, method, folder):
    files = {"save": "out.profviz", "to_chrome": "out.json", "to_html": "out.html"}
    if method in ("args", "repro"):
        return thing.events.query("kind == 'op'")["self_ns"].nlargest(1).index.tolist() or [0]
    return [folder / files[method]] if method in files else {"what_if": [0.5], "diff": [0, 1]}.get(method, [])


def all_calls(path, folder):
    loaded = []
    load = partial(pv.load_ranks if path.is_dir() else pv.load, path, progress=False)
    yield "load", lambda: loaded.append(load())
    yield from calls_of("job" if path.is_dir() else "trace", loaded[0], folder)
    if not path.is_dir():
        source = TraceSource(loaded[0]._tables)
        for tab in source.titles:
            yield f"tab {tab}", lambda tab=tab: [source.packed(name) for name in source.contents([tab])]
        saved = folder / "out.profviz"
        yield "load .profviz", lambda: loaded.append(pv.load(saved))
        yield "pv.merge", partial(pv.merge, loaded)
        for make, runs in ((pv.diff, loaded), (pv.compare, [dict(enumerate(loaded))])):
            made = []
            yield f"pv.{make.__name__}", lambda make=make, runs=runs, made=made: made.append(make(*runs))
            yield from calls_of(make.__name__, made[0], folder) if made else ()
    commands = [["summary", path], ["report", path, "-o", folder / "cli.html"]]
    if not path.is_dir():
        commands += [["convert", path, folder / "cli.profviz"], ["diff", path, path]]
    for words in commands:
        command = [sys.executable, "-m", "profviz", *words]
        yield f"profviz {words[0]}", partial(subprocess.run, command, check=True, capture_output=True)


def measure(path, size):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    # Imports are no part of a call's cost.
    warm = pv.example()
    with tempfile.TemporaryDirectory() as folder:
        warm.to_html(Path(folder, "warm.html"))
        pv.diff(warm, warm).summary()
        times = Counter(parsing=parsing_seconds(path, size))
        for name, call in all_calls(path, Path(folder)):
            # Some calls don't apply to every input, such as `repro` to a snapshot.
            with suppress(ValueError, KeyError):
                times[name] = seconds(call)
    print(json.dumps(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "profviz-bench")
    parser.add_argument("--top", type=int, default=60)
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.size:
        return measure(Path(options.kinds[0]), options.size)
    options.folder.mkdir(exist_ok=True)
    rows = {}
    for kind in options.kinds:
        columns = []
        for size in SIZES:
            if not (path := options.folder / f"x{size}-{kind}").exists():
                KINDS[kind](path, size)
            command = [sys.executable, "-m", "benchmarks.calls", path, "--size", str(size)]
            columns.append(pd.Series(json.loads(subprocess.check_output(command).splitlines()[-1])))
        small, large = columns
        figures = {"usual_s": small, "large_s": large, "growth": large / small}
        rows[kind] = pd.DataFrame(figures | {"to_parsing": large / large["parsing"]})
    # A tiny input is parsed in no time, so there a large ratio matters only if the user has to wait.
    table = pd.concat(rows).query("large_s > 0.25").sort_values("to_parsing", ascending=False)
    return print(table.head(options.top).round(2).to_string())


if __name__ == "__main__":
    main()
