"""The ways to get a `Trace`."""

import os
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from numbers import Integral
from typing import IO, Any

from profviz.api.checks import one_of
from profviz.api.trace import Trace
from profviz.derive.steps.assign import StepMark
from profviz.loading.load_trace import load_tables
from profviz.tables.filter_and_merge import join, rename_worker
from profviz.tables.naming.user_code import UserCode, user_code_entries

_EXAMPLES = {
    "transformer": "transformer.json.gz",
    "transformer_fixed": "transformer_fixed.json.gz",
    "memory": "memory.profviz",
    "lm": "lm.profviz",
    "lm_fixed": "lm_fixed.profviz",
}


def load(
    source: str | os.PathLike[str] | IO[bytes] | Any,
    *,
    strict: bool = False,
    progress: bool = True,
    process: int | str | None = None,
    user_code: UserCode = None,
    step_mark: StepMark = None,
    capture: Any = None,
    steps: int | Iterable[int] | None = None,
) -> Trace:
    """Read a trace. The format is told by content.

    - `source`: a path, an fsspec URL, a binary file object, a finished torch profiler, or a folder or archive
      with one worker's files. A file may also be an export of Nsight Systems or a memory snapshot.
    - `strict`: raise `TraceError` for a damaged file. Otherwise damage is repaired, counted in `trace.notes`
      and announced by one `TraceWarning`.
    - `progress`: show a progress bar in a terminal or notebook, if the load takes over a second.
    - `process`: the pid or name to read from an Instruments export that holds several.
    - `user_code`: packages, folders or files that count as your own code, for `source` and the views. No file
      that the trace names is ever read.
    - `step_mark`: a name, a glob or a regular expression for the spans that are steps. With False, a trace
      that has no step marks gets no inferred steps.
    - `capture`: a trace, a source or a list of those, in which the CUDA graphs that this one replays were
      captured. It gives their kernels ops, modules, sources and shapes.
    - `steps`: keep only these steps, as `select(steps=)` would. Of a file with step marks, little else is
      held in memory.

    >>> import torch
    >>> with torch.profiler.profile() as profiler:
    ...     _ = torch.ones(8).sum()
    >>> int(pv.load(profiler).ops().loc["aten::sum", "calls"])
    1
    """
    entries = user_code_entries(user_code)
    if not (
        step_mark is None or step_mark is False or (isinstance(step_mark, str | re.Pattern) and step_mark)
    ):
        raise TypeError(f"step_mark takes the name of a span, a pattern or False, not {step_mark!r}.")
    captures = None
    if capture is not None:
        given = capture if isinstance(capture, list | tuple) else [capture]
        captures = [one._tables if isinstance(one, Trace) else one for one in given]
    options = {"strict": strict, "progress": progress, "process": process}
    return Trace(load_tables(source, entries, step_mark, captures, _step_numbers(steps), **options))


def _step_numbers(steps: Any) -> list[int]:
    numbers = [] if steps is None else list(steps) if isinstance(steps, Iterable) else [steps]
    if not all(isinstance(one, Integral) for one in numbers) or (steps is not None and not numbers):
        raise TypeError(f"steps takes one or more numbers of steps, such as range(10, 15), not {steps!r}.")
    return list(map(int, numbers))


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

    - `"lm"`: a language model of 24 layers with one slow line, from `pv.record`. It has attribute paths and
      source text. `"lm_fixed"` is the same model with that line mended.
    - `"memory"`: a small language model whose attention is written out, recorded with `memory=True`.
    - `"transformer"`: three blocks, from torch's profiler. One of them has a needlessly slow backward, and
      `"transformer_fixed"` is without it.

    >>> pv.example().steps().index.tolist()
    [2, 3, 4]
    """
    path = files("profviz") / "examples" / _EXAMPLES[one_of("name", name, list(_EXAMPLES))]
    with path.open("rb") as file:
        return load(file, progress=False)
