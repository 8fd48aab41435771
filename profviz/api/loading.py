"""The ways to get a `Trace`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import IO, Any

from profviz.analysis.derive import derive
from profviz.api.checks import one_of
from profviz.api.trace import Trace
from profviz.readers.chrome import read_chrome
from profviz.readers.folder import trace_files
from profviz.readers.live import is_profiler, read_profiler
from profviz.readers.stream import open_stream
from profviz.tables.combine import join, rename_worker
from profviz.tables.errors import TraceError, TraceWarning
from profviz.tables.model import Tables
from profviz.tables.notes import describe_faults

_EXAMPLES = ["transformer", "transformer_fixed"]


def load(
    source: str | os.PathLike[str] | IO[bytes] | Any, *, strict: bool = False, progress: bool = True
) -> Trace:
    """Read a trace. The format is told by content.

    `source` is a path, an fsspec URL, a binary file object, a finished torch profiler, or one
    worker's `tensorboard_trace_handler` folder. Damage is repaired, counted in `trace.notes` and
    announced by one `TraceWarning`; with `strict` it raises `TraceError`. A load that takes over a
    second shows a progress bar, unless `progress` is False.

    >>> import torch
    >>> with torch.profiler.profile() as profiler:
    ...     _ = torch.ones(8).sum()
    >>> int(pv.load(profiler).ops().loc["aten::sum", "calls"])
    1
    """
    if is_profiler(source):
        name, tables = "The profiler's trace", derive(read_profiler(source))
    elif isinstance(source, str | os.PathLike):
        name = os.path.expanduser(os.fsdecode(source))
        cycles = [_read_file(path, strict, progress) for path in trace_files(name)]
        tables = cycles[0] if len(cycles) == 1 else join(cycles)
    elif hasattr(source, "read"):
        name, tables = str(getattr(source, "name", "The file object")), _read_file(source, strict, progress)
    else:
        raise TypeError(
            "pv.load takes a path, a URL, a binary file object or a torch profiler, "
            f"not {type(source).__name__}."
        )
    if faults := describe_faults(tables.notes):
        if strict:
            raise TraceError(
                f"{name} is damaged or has gaps: {faults}. Load it without strict=True to go on."
            )
        warnings.warn(
            f"{name} needed repair or has gaps: {faults}. See trace.notes.", TraceWarning, stacklevel=2
        )
    return Trace(tables)


def _read_file(source: str | IO[bytes], strict: bool, progress: bool) -> Tables:
    with open_stream(source, progress=progress) as stream:
        return derive(read_chrome(stream, strict=strict))


def merge(traces: Iterable[Trace] | Mapping[str, Trace]) -> Trace:
    """One trace of several workers or recordings, on one clock, with new event ids.

    The keys of a mapping become the workers' names.

    >>> both = pv.merge({"slow": pv.example(), "fast": pv.example("transformer_fixed")})
    >>> sorted(both.events["worker"].unique())
    ['fast', 'slow']
    """
    named = list(traces.items() if isinstance(traces, Mapping) else ((None, trace) for trace in traces))
    if not named:
        raise ValueError("pv.merge needs at least one trace.")
    if others := [trace for _, trace in named if not isinstance(trace, Trace)]:
        raise TypeError(f"pv.merge takes traces, not {type(others[0]).__name__}. Open each with pv.load.")
    return Trace(
        join([t._tables if name is None else rename_worker(t._tables, str(name)) for name, t in named])
    )


def example(name: str = "transformer") -> Trace:
    """A small trace that ships with profviz: three training steps on a CPU. Needs no torch.

    In "transformer", one layer has a needlessly slow backward; "transformer_fixed" is without it.

    >>> pv.example().steps().index.tolist()
    [2, 3, 4]
    """
    with (files("profviz") / "examples" / f"{one_of('name', name, _EXAMPLES)}.json.gz").open("rb") as file:
        return load(file, progress=False)
