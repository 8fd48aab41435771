"""`Trace`: one recording, and the questions that it answers."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import signature
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from profviz.api.checks import column_names, grouping, one_of
from profviz.api.plot import TracePlot
from profviz.api.show import TraceShow
from profviz.arrays.pandas_versions import own_copy
from profviz.findings.headroom import headroom_frame, usual_headroom
from profviz.findings.listing import findings_frame
from profviz.queries.code.functions import functions_frame
from profviz.queries.code.lines import lines_frame
from profviz.queries.compile.compilations import compilations_frame
from profviz.queries.compile.graphs import graphs_frame
from profviz.queries.efficiency.peaks import parse_peak
from profviz.queries.efficiency.utilization import EFFICIENCY_GROUPINGS, efficiency_frame
from profviz.queries.fallbacks import fallbacks_frame
from profviz.queries.gpu.bandwidth import bandwidth_frame
from profviz.queries.gpu.devices import devices_frame
from profviz.queries.gpu.idle import idle_frame
from profviz.queries.gpu.kernels import kernels_with_launches
from profviz.queries.history import history_frame
from profviz.queries.memory.frames import PEAK_GROUPINGS, memory_frame, memory_peak_frame
from profviz.queries.memory.replay import what_if_memory_frame
from profviz.queries.modules.module_times import grouped_modules_frame, modules_frame
from profviz.queries.ops import ops_frame
from profviz.queries.repro.rebuild import rebuild
from profviz.queries.rpc import rpc_frame
from profviz.queries.steps import WALL_GROUPINGS, step_time_frame, steps_frame, wall_frame
from profviz.tables.columns import PUBLIC_COLUMNS
from profviz.tables.model import Tables
from profviz.tables.notes import notes_frame
from profviz.tables.redaction.exporting import redacts_everything
from profviz.tables.redaction.traces import redacted
from profviz.tables.selecting import selected_rows
from profviz.time.replay.critical_path import critical_frame
from profviz.time.replay.what_if import change_of, what_if_frame
from profviz.time.selection import selection
from profviz.time.true_step import true_step
from profviz.views.notebook.stand_in import WithStandIn
from profviz.views.repro.script import script
from profviz.views.text.summary import headline, summarize
from profviz.writers.atomic import PathLike, write_text
from profviz.writers.chrome import write_chrome


class Trace(WithStandIn):
    """A profiled run. Get one from `pv.record`, `pv.load`, `pv.example` or `pv.merge`.

    `trace.X()` is a DataFrame, `trace.show.X()` a widget and `trace.plot.X()` a plotly figure.
    Times are integer nanoseconds. Changing a frame never changes the trace.

    >>> trace = pv.example()
    >>> trace.ops().columns[:3].tolist()
    ['calls', 'total_ns', 'self_ns']
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = redacted(tables) if redacts_everything() else tables

    @property
    def events(self) -> pd.DataFrame:
        """One row for every recorded span, in time order, indexed by `id`.

        >>> slowest = trace.events.nlargest(5, "self_ns")[["name", "module", "self_ns"]]
        """
        return own_copy(self._tables.events, PUBLIC_COLUMNS)

    @property
    def notes(self) -> pd.DataFrame:
        """What was repaired, left out or assumed: `kind`, `count`, `message`.

        >>> trace.notes.columns.tolist()
        ['kind', 'count', 'message']
        """
        return notes_frame(self._tables.notes)

    @property
    def meta(self) -> dict[str, Any]:
        """The file's metadata, and `origin_ns`: the time of `start_ns` 0 on the file's own clock.

        >>> trace.meta["with_stack"]
        1
        """
        return copy.deepcopy(self._tables.meta)

    @property
    def show(self) -> TraceShow:
        """The widgets: `trace.show()` is the explorer, `trace.show.flame()` one of its views.

        >>> view = trace.show.flame(bottom_up=True)
        """
        return TraceShow(self._tables)

    @property
    def plot(self) -> TracePlot:
        """The plotly figures.

        >>> figure = trace.plot.steps()
        """
        return TracePlot(self._tables)

    def args(self, id: int) -> dict[str, Any]:
        """All the recorded arguments of one event.

        >>> trace.args(trace.events.query("name == 'aten::addmm'").index[0])["Input type"][0]
        'float'
        """
        return self._tables.args.get(int(self._tables.column("args_row")[self._row_of(id)]))

    def repro(self, id: int) -> str:
        """A script that runs and times one op alone, to attach to a bug report. It needs only torch.

        `id` is an aten op, or a kernel that one launched. The script has the recorded shapes, dtypes, strides
        and scalars, with random values, and none of your data or names. It needs `record_shapes=True`.
        An op that can't be rebuilt raises a `ValueError` that says why.

        >>> script = trace.repro(trace.events.query("name == 'aten::addmm'")["dur_ns"].idxmax())
        >>> [line for line in script.splitlines() if line.startswith("op =")]
        ['op = torch.ops.aten.addmm.default']
        """
        if isinstance(id, bool) or not isinstance(id, Integral):
            raise TypeError(f"id must be one event's id, from the index of trace.events, not {id!r}.")
        return script(rebuild(self._tables, self._row_of(id)), self._tables.meta)

    def _row_of(self, id: int) -> int:
        row = int(self._tables.rows_of(np.array([id]))[0]) if abs(id) < 2**63 else -1
        if row < 0:
            raise KeyError(f"The trace has no event with id {id}.")
        return row

    def select(
        self,
        *,
        steps: int | Iterable[int] | None = None,
        phase: str | Iterable[str] | None = None,
        category: str | Iterable[str] | None = None,
        module: str | Iterable[str] | None = None,
        module_group: str | Iterable[str] | None = None,
        stage: str | Iterable[str] | None = None,
        worker: str | int | Iterable[str | int] | None = None,
        between_ns: tuple[float | None, float | None] | None = None,
        under: int | Iterable[int] | Iterable[bool] | None = None,
        ids: int | Iterable[int] | Iterable[bool] | None = None,
        name: str | Iterable[str] | None = None,
        key: str | Iterable[str] | None = None,
        kind: str | Iterable[str] | None = None,
    ) -> "Trace":
        """The events that meet every condition, with their ids, times and attribution unchanged.

        `name`, `key` and `module` may be globs. `module` and `module_group` include submodules.
        `between_ns` keeps each event that overlaps the range, whole.
        `ids` takes event ids or a mask. So does `under`, which also keeps what ran inside those events, and
        the kernels, remote work and callbacks that they led to. Steps keep their wall time, and `wall()`
        names what was left out.

        >>> trace.select(phase="backward", module="MLP_1").events["phase"].unique().tolist()
        ['backward']
        """
        conditions = {word: value for word, value in locals().items() if word != "self"}
        return Trace(selection(self._tables, selected_rows(self._tables, **conditions)))

    def ops(
        self, by: str | Sequence[str] | None = None, families: bool = False, *, per_step: bool = False
    ) -> pd.DataFrame:
        """Ops, annotations and runtime calls by `key`, as torch's `key_averages()` counts them.

        `by` adds event columns to the index. With `per_step`, calls and sums are the mean step's.
        With `families`, the forms of one op (`abs`, `abs_`, `absolute`) are one row.

        >>> trace.ops(by="shapes").index.names
        FrozenList(['key', 'shapes'])
        """
        return _grouped(lambda words: ops_frame(self._tables, words, per_step, families), by, PUBLIC_COLUMNS)

    def kernels(self, by: str | Sequence[str] | None = None, *, per_step: bool = False) -> pd.DataFrame:
        """Kernels, copies and memsets by name, with their `category` and the `op` that launches most of each.

        `by` adds event columns to the index, as in `ops`, or `op`. Work that was queued before the first step
        is left out, as in the summary. `events` has it, with the `step` -1.

        >>> trace.kernels(by="phase").empty  # The example ran on a CPU.
        True
        """
        choices = [*PUBLIC_COLUMNS, "op"]
        return _grouped(lambda words: kernels_with_launches(self._tables, words, per_step), by, choices)

    def steps(self) -> pd.DataFrame:
        """Each step's `wall_ns`, `stage`, `items`, what it is `bound` by, and its wall time by phase.

        On a GPU the host runs ahead, so `wall_ns` is the step's time, and `dur_ns` only the host's mark.
        A step `is_steady` unless its `startup_ns`, or the edge of the recording, makes it unlike the others.

        >>> len(trace.steps())
        3
        """
        return own_copy(steps_frame(self._tables))

    def step_time(self) -> pd.DataFrame:
        """The steady step of each stage, the main stage first. The summary's first sentence comes from it.

        `wall_ns` is the mean of the `steps` that count, and `startup_ns` all the start-up that is left out.
        If no step is steady, `wall_ns` is an estimate. A run without steps counts as one step.
        `unprofiled_ns` is the step without the profiler's `overhead_ns`, and `is_measured` given a baseline.
        `bound` is what would shorten the step most if it were faster.

        >>> trace.step_time()[["steps", "startup_ns", "bound"]].to_dict("index")
        {'train': {'steps': 3, 'startup_ns': 0, 'bound': 'host'}}
        """
        return own_copy(step_time_frame(self._tables))

    def history(self) -> pd.DataFrame:
        """Every step that `run.step()` saw, recorded or not, counted from 0. A loaded torch trace has none.

        >>> trace.history().columns.tolist()
        ['wall_ns', 'cpu_ns', 'descheduled_ns', 'gc_ns', 'memory_bytes', 'items', 'is_recorded']
        """
        return history_frame(self._tables)

    def wall(self, by: str | Sequence[str] = "resource", per_step: bool = False) -> pd.DataFrame:
        """Where the steps' wall time goes: `wall_ns` and its `share`, with each instant counted once.

        `by` is `resource` (`device`, `communication`, `data` or `host`), `step`, `op` (with the kernels that
        it launched), a text column of the events, or a list of those. It sums to the `wall_ns` of `steps()`;
        `per_step` gives the mean step.

        >>> int(trace.wall("phase")["wall_ns"].sum()) == int(trace.steps()["wall_ns"].sum())
        True
        """
        return _grouped(lambda words: wall_frame(self._tables, words, per_step), by, WALL_GROUPINGS)

    def critical_path(self) -> pd.DataFrame:
        """The events that decide when each step is done: `event_id`, `step` and `critical_ns`.

        It sums to the `wall_ns` of `steps()`. Time in no event, as between two kernels, has the id -1.
        `is_inferred` marks an event that the next is only inferred to have waited for.

        >>> int(trace.critical_path()["critical_ns"].sum()) == int(trace.steps()["wall_ns"].sum())
        True
        """
        return own_copy(critical_frame(self._tables))

    def headroom(self, *, peak: str | float | Mapping[str, float] | None = None) -> pd.DataFrame:
        """The way from the mean step to its floor: each finding's remedy, then what no finding names.

        Each row assumes those above it, so no saving counts twice. `peak` is as in `efficiency`.

        >>> pv.example("lm").headroom()["cause"].tolist()[-2:]
        ['between_ops', 'roofline']
        """
        return (
            usual_headroom(self._tables).copy()
            if peak is None
            else headroom_frame(self._tables, parse_peak(peak))
        )

    def what_if(
        self,
        scale: float,
        *,
        on: str | Sequence[str] | None = None,
        per_step: bool = False,
        **conditions: Any,
    ) -> pd.DataFrame:
        """Each step's `wall_ns`, and its `predicted_ns` if some events took `scale` times as long.

        The events are those of `select(**conditions)`. With `ids`, `name`, `key` or `kind="op"`, so is all
        that they call and launch. `on` limits them to the `device` or the `host`.
        The run is replayed with what waited for what, so a gain stops at the next bottleneck.
        `inferred_waits` counts the waits in a step that the trace did not record.
        `per_step` gives one row, for the mean step without start-up and without the profiler's overhead.

        >>> steps = trace.what_if(0.5, phase="backward")
        >>> bool((steps["predicted_ns"] < steps["wall_ns"]).all())
        True
        """
        if isinstance(scale, bool) or not isinstance(scale, Real):
            raise TypeError(f"scale must be a number, such as 0.5 for half the time, not {scale!r}.")
        if not 0 <= float(scale) <= 1e6:
            raise ValueError(f"scale={scale!r} must be from 0 to a million.")
        sides = ["device", "host"]
        sides = sides if on in (None, "both") else [one_of("on", one, sides) for one in column_names(on)]
        if unknown := conditions.keys() - signature(self.select).parameters:
            raise TypeError(f"what_if takes the conditions of select, and {min(unknown)!r} is none of them.")
        conditions = {
            name: list(one) if isinstance(one, Iterator) else one for name, one in conditions.items()
        }
        tables = true_step(self._tables) if per_step else self._tables
        return what_if_frame(tables, change_of(tables, float(scale), sides, conditions), per_step)

    def links(self) -> pd.DataFrame:
        """Each backward node that ran, with the forward op that created it and `how` that is known.

        >>> trace.links().groupby("backward_name", observed=True)["backward_ns"].sum().idxmax()
        'SelectBackward0'
        """
        return own_copy(self._tables.links)

    def modules(self, by: str = "module", *, per_step: bool = False) -> pd.DataFrame:
        """Forward and backward time of each module with its submodules, and in `self_` columns without.

        `by="module_group"` sums repeated layers, and `by="module_class"` each class. Both add `instances`.

        >>> trace.modules()["self_backward_ns"].idxmax()
        'Net_0.Block_1.MLP_1'
        >>> int(trace.modules(by="module_group").loc["Net_0.Block_*.MLP_*", "instances"])
        3
        """
        column = grouping("module" if by == "path" else by, ["module", "module_group", "module_class"])
        if column == "module":
            return modules_frame(self._tables, per_step)
        return grouped_modules_frame(self._tables, column, per_step)

    def functions(self, *, per_step: bool = False) -> pd.DataFrame:
        """Python functions and built-ins, with their `calls` and the host's `self_ns` and `total_ns`.

        >>> own = trace.functions().query("is_users")
        >>> own["self_ns"].idxmax().endswith(": forward")
        True
        """
        return functions_frame(self._tables, per_step)

    def lines(self, *, per_step: bool = False) -> pd.DataFrame:
        """The wall time of each line of your code, with its backward and its kernels, costliest first.

        Lines and their `text` come from `pv.record`. Other traces have a row for each function.

        >>> trace.lines().columns[:6].tolist()
        ['source', 'line', 'text', 'wall_ns', 'forward_ns', 'backward_ns']
        """
        return lines_frame(self._tables, per_step)

    def rpc(self) -> pd.DataFrame:
        """Each RPC call, with the work that it caused on the callee and its callback.

        >>> trace.rpc().empty  # The example ran in one process.
        True
        """
        return rpc_frame(self._tables)

    def compilations(self) -> pd.DataFrame:
        """Each torch.compile compilation, with its time by compiler phase and the `guard` that failed.

        >>> trace.compilations().empty  # The example is not compiled.
        True
        """
        return compilations_frame(self._tables)

    def graphs(self) -> pd.DataFrame:
        """Each compiled region and CUDA graph: its calls, times and `modules`, and the break that ends it.

        >>> trace.graphs().empty  # The example is not compiled.
        True
        """
        return graphs_frame(self._tables)

    def fallbacks(self, *, per_step: bool = False) -> pd.DataFrame:
        """Ops that their device lacks and that ran on the CPU, with the time that their copies took.

        >>> trace.fallbacks().columns.tolist()
        ['key', 'module', 'source', 'calls', 'total_ns', 'copy_ns']
        """
        return fallbacks_frame(self._tables, per_step)

    def devices(self, by: Literal["step"] | None = None, *, per_step: bool = False) -> pd.DataFrame:
        """Each GPU's busy, idle, compute and communication time, as unions over its streams.

        The whole runs from a GPU's first work to its last. `by="step"` gives each step's wall time, with the
        idle time at its start and end, and `per_step` the mean step.

        >>> trace.devices().columns[:5].tolist()  # It has no rows: the example ran on a CPU.
        ['worker', 'device', 'span_ns', 'busy_ns', 'idle_ns']
        """
        return devices_frame(self._tables, per_step, by)

    def idle(self, by: Literal["step"] | None = None, *, per_step: bool = False) -> pd.DataFrame:
        """Why the GPUs were idle, and in which op and module. It sums to the `idle_ns` of `devices()`.

        A `reason` is `data_loading`, `host_busy`, `blocking_sync`, `launch_latency`, `stream_wait`,
        `profiler`, `unrecorded` or `unknown`. `by` and `per_step` are as in `devices()`.

        >>> by_reason = trace.idle().groupby("reason")["idle_ns"].sum()
        """
        return idle_frame(self._tables, per_step, by)

    def efficiency(
        self,
        by: str = "op",
        peak: str | float | Mapping[str, float] | None = None,
        *,
        per_step: bool = False,
    ) -> pd.DataFrame:
        """How fast ops compute and move memory, their `share_of_peak`, and which of the two is their `bound`.

        It needs `record_shapes=True`. Calls whose work can't be known are counted in `unknown_calls`.
        `by` is `op`, `shapes`, `category`, `module`, `module_group`, `module_class`, `phase` or `step`.
        `by="step"` adds the `flop_utilization` of each step, and the share of its work that is `covered`.
        `peak` is for a device that profviz does not know: a card's name, TFLOP/s, or a mapping such as
        `{"bfloat16": 989, "gb_per_s": 3350}`.

        >>> root = trace.efficiency("module").loc["Net_0"]
        >>> round(root["backward_flops"] / root["forward_flops"])
        2
        """
        frame = efficiency_frame(
            self._tables, grouping(by, list(EFFICIENCY_GROUPINGS)), parse_peak(peak), per_step
        )
        if "note" in frame.attrs and self._tables.is_work.any():
            warnings.warn(frame.attrs["note"], stacklevel=2)
        return frame

    def bandwidth(self, *, per_step: bool = False) -> pd.DataFrame:
        """Bytes, time and GB/s of each sort of copy and collective.

        >>> trace.bandwidth().empty  # The example ran on one CPU.
        True
        """
        return bandwidth_frame(self._tables, per_step)

    def memory(self) -> pd.DataFrame:
        """Each block of memory, with its lifetime, its `role`, and the op, module and line that made it.

        It needs `pv.record(memory=True)`, `profile_memory=True` or a memory snapshot.

        >>> allocated = pv.example("memory").memory().groupby("role", observed=True)["bytes"].sum()
        """
        return memory_frame(self._tables)

    def memory_peak(self, by: str | Sequence[str] = ("module", "phase")) -> pd.DataFrame:
        """What is alive at each device's peak. A device's rows sum to its peak.

        `by` is `role`, `module`, `module_group`, `phase`, `op`, `key`, `shapes`, `source` or `line`, or a
        list of those. By `line`, a recording's rows have the line's `text`.

        >>> pv.example("memory").memory_peak("role")["role"].iloc[0]
        'activation'
        """
        words = [grouping(one, PEAK_GROUPINGS) for one in column_names(by)]
        if not words:
            raise ValueError(f"by takes at least one of {', '.join(PEAK_GROUPINGS)}.")
        return memory_peak_frame(self._tables, words)

    def what_if_memory(
        self,
        *,
        batch: float = 1,
        checkpoint: str | Sequence[str] | None = None,
        limit_bytes: float | None = None,
    ) -> pd.DataFrame:
        """Each device's `peak_bytes`, and its `predicted_bytes` with `batch` times the batch.

        `checkpoint` is a path or a glob, such as `"layers.*"`, of the modules to checkpoint.
        `limit_bytes` adds `largest_batch`: how many times the recorded batch would stay within that limit.
        The allocations are replayed, so the peak may move to another instant.

        >>> peaks = pv.example("memory").what_if_memory(checkpoint="blocks.*").loc["cpu"]
        >>> bool(peaks["predicted_bytes"] < peaks["peak_bytes"])
        True
        """
        if isinstance(batch, bool) or not isinstance(batch, Real):
            raise TypeError(f"batch must be a number, such as 2 for twice the batch, not {batch!r}.")
        if not 0 < float(batch) <= 1e6:
            raise ValueError(f"batch={batch!r} must be over 0, and at most a million.")
        if not isinstance(checkpoint, Iterable | None):
            raise TypeError(
                f"checkpoint takes a module's path or a glob, such as 'layers.*', not {checkpoint!r}."
            )
        if isinstance(limit_bytes, bool) or not isinstance(limit_bytes, Real | None):
            raise TypeError(f"limit_bytes must be a number, such as 8e9, not {limit_bytes!r}.")
        if limit_bytes is not None and not 1e3 <= float(limit_bytes) < float("inf"):
            raise ValueError(f"limit_bytes={limit_bytes!r} must be a size in bytes, such as 8e9.")
        return what_if_memory_frame(self._tables, float(batch), column_names(checkpoint), limit_bytes)

    def findings(self, per_step: bool = False) -> pd.DataFrame:
        """What slows the run, largest gain first. A `message` has the problem, the `remedy`, and the saving.

        `event_ids` are all the events that have the cost, and `figures` the numbers in the message.
        `saving_ns` is what `what_if` predicts for the remedy. `per_step` gives it and `cost_ns` for one step.
        A finding about memory has `cost_bytes` and `saving_bytes` instead. A leak or a failure comes first.

        >>> trace.findings().columns[:7].tolist()
        ['kind', 'message', 'cost_ns', 'event_ids', 'remedy', 'saving_ns', 'figures']
        """
        return findings_frame(self._tables, per_step)

    def summary(self) -> str:
        """The trace in a few sentences.

        >>> "backward" in trace.summary()
        True
        """
        return summarize(self._tables)

    def save(self, path: PathLike, *, redact: bool = False) -> None:
        """Write the whole trace to one `.profviz` file, which `pv.load` opens quickly.

        `redact` is as in `to_html`.

        >>> trace.save("run.profviz")
        >>> pv.load("run.profviz").events.equals(trace.events)
        True
        """
        from profviz.writers.saved import write_stored

        write_stored(redacted(self._tables) if redact else self._tables, path)

    def to_html(
        self, path: PathLike, *, title: str | None = None, redact: bool = False, max_events: int | None = None
    ) -> None:
        """Write one file with the explorer and the charts, which opens with no network and no Python.

        By default it is titled after the model and the device.
        `redact` leaves out source text, host names, user names, and the folders above a project or package.
        Past `max_events` (by default 300,000, or fewer if the file would grow too large) the
        timeline holds only the first steps.

        >>> trace.to_html("report.html", redact=True)
        """
        from profviz.views.report.pages import trace_page

        if not isinstance(max_events, Real | None):
            raise TypeError(f"max_events must be a number, not {max_events!r}.")
        if max_events is not None and max_events < 1:
            raise ValueError(f"max_events={max_events!r} must be at least 1.")
        write_text(path, trace_page(self._tables, title, redact, max_events))

    def to_chrome(self, path: PathLike, *, redact: bool = False) -> None:
        """Write a Chrome-format file for Perfetto, with the links as arrows. A name in `.gz` compresses it.

        `redact` is as in `to_html`.

        >>> trace.to_chrome("run.json.gz")
        """
        write_chrome(redacted(self._tables) if redact else self._tables, path)

    def __repr__(self) -> str:
        return f"<Trace: {headline(self._tables)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.show()._repr_mimebundle_(**options)


def _grouped(frame_by: Callable[[list[str]], pd.DataFrame], by: Any, choices: list[str]) -> pd.DataFrame:
    """Call `frame_by` for the grouping `by`. If the user gave a synonym, name the index with it."""
    asked = {grouping(word, choices): word for word in column_names(by)}
    frame = frame_by(list(asked))
    return frame.rename_axis([asked.get(str(name), name) for name in frame.index.names])
