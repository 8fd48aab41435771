"""The ways to get a `Trace`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import IO, Any

from profviz.analysis.derive.again import with_user_code
from profviz.api.checks import one_of
from profviz.api.sources import read_source
from profviz.api.trace import Trace
from profviz.tables.combine import join, rename_worker
from profviz.tables.errors import TraceWarning, strict_error
from profviz.tables.naming.user_code import UserCode, user_code_entries
from profviz.tables.notes import describe_faults

_EXAMPLES = ["transformer", "transformer_fixed"]


def load(
    source: str | os.PathLike[str] | IO[bytes] | Any,
    *,
    strict: bool = False,
    progress: bool = True,
    process: int | str | None = None,
    user_code: UserCode = None,
) -> Trace:
    """Read a trace. The format is told by content.

    `source` is a path, an fsspec URL, a binary file object, a finished torch profiler, or one
    worker's `tensorboard_trace_handler` folder. Damage is repaired, counted in `trace.notes` and
    announced by one `TraceWarning`; with `strict` it raises `TraceError`. A load that takes over a
    second shows a progress bar, unless `progress` is False. `process` chooses the pid or name
    to read from an Instruments export that holds several. `user_code` names packages, folders or files that
    count as your own code, for `source` and the views. No file that the trace names is ever read.

    >>> import torch
    >>> with torch.profiler.profile() as profiler:
    ...     _ = torch.ones(8).sum()
    >>> int(pv.load(profiler).ops().loc["aten::sum", "calls"])
    1
    """
    entries = user_code_entries(user_code)
    name, tables, is_saved = read_source(source, strict=strict, progress=progress, process=process)
    # Whoever saved a trace has been warned of its faults, and its notes still list them.
    if (faults := describe_faults(tables.notes)) and (strict or not is_saved):
        if strict:
            raise strict_error(f"{name} is damaged or has gaps: {faults}.")
        warnings.warn(
            f"{name} needed repair or has gaps: {faults}. See trace.notes.", TraceWarning, stacklevel=2
        )
    if entries:
        if not tables.is_whole:
            raise ValueError(f"user_code= needs a whole trace, and {name} is a selection.")
        tables, unused = with_user_code(tables, entries)
        if unused:
            message = f"user_code={unused[0]!r} names no file of the Python frames in {name}."
            warnings.warn(message, TraceWarning, stacklevel=2)
    return Trace(tables)


def merge(traces: Iterable[Trace] | Mapping[str, Trace]) -> Trace:
    """One trace of several workers or recordings, on one clock, with new event ids.

    The keys of a mapping become the workers' names.

    >>> both = pv.merge({"slow": pv.example(), "fast": pv.example("transformer_fixed")})
    >>> sorted(both.events["worker"].unique())
    ['fast', 'slow']
    """
    if not isinstance(traces, Iterable):
        raise TypeError(f"pv.merge takes a list or a dict of traces, not {type(traces).__name__}.")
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
