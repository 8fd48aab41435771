"""Prepare one trace for a diff: the steps to average, and each event's cost in each of those steps."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from profviz.arrays.blocks import in_threads
from profviz.arrays.forest import nearest, nearest_above
from profviz.arrays.indexing import Array, Ints, Mask, group_numbers, mask_of, sum_by, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.startup_parts import startup_parts
from profviz.queries.steps import mean_resources, step_time_frame
from profviz.tables.model import Tables
from profviz.tables.naming.match_names import match_name
from profviz.tables.schema import PHASES, Kind, Phase, Resource
from profviz.tables.visible_frames import visible_rows
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX
from profviz.tables.vocabulary.loop import LOADER_WITH_WORKERS, STEP_MARK
from profviz.tables.vocabulary.runtime import GARBAGE_COLLECTION
from profviz.time import costs
from profviz.time.mean_step import mean_step_events, mean_windows, steady_steps, step_count
from profviz.time.pauses import lone_collections, paused_share, without_event
from profviz.time.startup import Cause
from profviz.time.true_step import exposed_ns, overhead, without_overhead
from profviz.time.without_startup import without_startup

METRICS: list[str] = [*costs.METRICS]
_RECORDING_METADATA = ("with_stack", "record_shapes", "profile_memory", "host_name", "torch_version")
_OVERHEAD_ERROR = 0.3
# A step that was timed without the profiler is known to within this share.
_MEASURED_ERROR = 0.04


class Charges(NamedTuple):
    """Costs by event and step. `row` indexes `RunCosts.entries`, and `window` indexes `RunCosts.steps`."""

    row: Ints
    window: Ints
    amount: Ints


class _Extras(NamedTuple):
    """Costs that a diff lists apart from their event, such as the time between two ops."""

    rows: Ints
    phases: Ints
    is_left_out: Mask
    is_inner_call: Mask


class RunCosts:
    """One run's costs, without compile time. A trace without steps counts as one step."""

    def __init__(self, tables: Tables, overhead_ns: float, cuts_pauses: bool, lone_collection: int) -> None:
        self.overhead_ns, self.cuts_pauses, self.lone_collection = overhead_ns, cuts_pauses, lone_collection
        self.recorded = tables
        self.tables = without_overhead(tables, overhead_ns, cuts_pauses)
        """The trace as it was recorded, and the one to measure its mean step in. Their rows are the same."""
        if lone_collection >= 0:
            self.tables = without_event(self.tables, lone_collection)
        self._compiles = tables.column("phase") == Phase.COMPILE
        self._charges: dict[str, Charges] = {}
        self.steps, self.step_count = steady_steps(tables), step_count(tables)
        self.has_steps = len(self.steps) > 0
        is_counted = mean_step_events(tables) & ~self._compiles
        self.window: Ints = np.where(is_counted, np.searchsorted(self.steps, tables.column("step")), -1)
        """Each event's position in `steps`; -1 if it is left out."""

    def __reduce__(self) -> tuple[type["RunCosts"], tuple[Tables, float, bool, int]]:
        return RunCosts, (self.recorded, self.overhead_ns, self.cuts_pauses, self.lone_collection)

    @property
    def cut_waits_ns(self) -> float:
        """The waits for a core that were taken out of the mean step. Code runs with cold caches after one."""
        share = paused_share(self.recorded) * self.cuts_pauses
        return share and share / (1 - share) * float(self.wall_by_step.mean() + self.overhead_ns)

    @cached_property
    def compiling_steps(self) -> int:
        """How many steps are left out because they compile."""
        parts = startup_parts(self.recorded).query("step >= 0")
        return len(np.setdiff1d(parts["step"][parts["cause"] == Cause.COMPILING], self.steps))

    @cached_property
    def startup_ns(self) -> int:
        """The start-up that is left out, apart from that of the steps that compile."""
        parts = startup_parts(self.recorded)
        return int(parts["ns"][~parts["step"].isin(parts["step"][parts["cause"] == Cause.COMPILING])].sum())

    @cached_property
    def compile_ns(self) -> int:
        tables = self.recorded
        outermost = self._compiles & tables.is_nested & ~take(self._compiles, tables.parent, False)
        # The compiler's threads work while the training thread waits for them, so take the time of the
        # busiest thread, not the sum.
        by_lane = sum_by(
            tables.lane[outermost], tables.column("dur_ns")[outermost], tables.lane.max(initial=0) + 1
        )
        return int(by_lane.max())

    @cached_property
    def windows(self) -> pd.DataFrame:
        """The averaged steps of every process, with host times. `window` is the position in `steps`."""
        tables = self.tables
        if self.has_steps:
            steps = tables.steps[tables.steps["step"].isin(self.steps)]
            return steps.assign(window=np.searchsorted(self.steps, steps["step"])).sort_values("start_ns")
        times = tables.events[["worker", "start_ns"]].assign(end_ns=tables.end_ns).astype({"worker": STR})
        whole = times.groupby("worker", as_index=False).agg({"start_ns": "min", "end_ns": "max"})
        return whole.assign(dur_ns=whole["end_ns"] - whole["start_ns"], mark_id=-1, window=0, step=-1)

    @cached_property
    def wall_by_step(self) -> pd.Series:
        windows = mean_windows(self.tables)
        return windows[windows["in_mean"]].groupby("step")["dur_ns"].sum()

    @cached_property
    def recorded_phases_ns(self) -> Array:
        """The mean step's time in each phase, with the profiler's overhead and the waits for a core."""
        wall = costs.mean_step_costs(without_startup(self.recorded), "wall")
        wall = wall.only(wall.phase != Phase.COMPILE)
        return sum_by(wall.phase, wall.amount, len(PHASES)) / self.step_count

    @cached_property
    def resources(self) -> pd.Series:
        return mean_resources(self.tables)

    @cached_property
    def names(self) -> tuple[Ints, list[str]]:
        """Event names normalized for matching across runs (`abs_` becomes `abs`), as (codes, names)."""
        codes, names = pd.factorize(pd.Index([match_name(key) for key in self.tables.texts("key")]))
        return codes[self.tables.column("key")], names.tolist()

    @cached_property
    def op(self) -> Ints:
        """For each event, the op call that its cost is reported under; -1 outside of any op.

        An op and an alias that it calls, such as `absolute` and `abs`, are one call.
        """
        tables, name = self.tables, self.names[0]
        is_span = tables.column("is_call") | (tables.of_kind(Kind.OTHER) & ~tables.column("is_module"))
        is_span &= tables.is_host & ~tables.named(STEP_MARK)
        above = nearest_above(tables.caller, is_span)
        call = nearest(tables.caller, is_span & (take(name, above) != name))
        launcher = take(call, tables.rows_of(tables.column("op_id")))
        if not tables.of_kind(Kind.OP).any():
            # Without ops, as in most captures of Nsight Systems, a kernel is the only name for its work.
            launcher = np.where(tables.is_work, np.arange(len(tables)), launcher)
        return np.where(tables.is_host, call, launcher)

    @cached_property
    def is_call(self) -> Mask:
        is_call: Mask = (self.op == np.arange(len(self.op))) & (self.window >= 0)
        # A collection falls into one run and not another by chance. It has a time, but is no added work.
        is_call &= ~(self.tables.of_kind(Kind.OTHER) & self.tables.named(f"{GARBAGE_COLLECTION}$"))
        return is_call

    def forms(self) -> dict[str, set[str]]:
        """For each normalized name, the op names that it stands for in this run, such as `abs` and `abs_`."""
        keys, found = self.tables.texts("key"), dict[str, set[str]]()
        for code in np.flatnonzero(mask_of(self.tables.column("key")[self.is_call], len(keys))).tolist():
            found.setdefault(match_name(keys[code]), set()).add(keys[code].removeprefix(WRAPPER_PREFIX))
        return found

    def entries(self, values: Ints, left_out: int = -1, inner_call: int | None = None) -> Ints:
        """Extend a per-event array with the extra items that can have a cost. Together they are *entries*.

        The events come first. Then come costs that belong in a different diff row than their event: time
        between two ops, whose phase is not the enclosing event's; time of filtered-out events, which gets
        `left_out`; and calls inside their own alias, which get `inner_call`. The last entry stands for no
        event, and gets -1.
        """
        extras = self._extras
        extra = np.where(extras.is_left_out, left_out, take(values, extras.rows))
        if inner_call is not None:
            extra[extras.is_inner_call] = inner_call
        return np.concatenate([values, extra, [-1]])

    @cached_property
    def entry_phases(self) -> Ints:
        return np.concatenate([self.tables.column("phase"), self._extras.phases, [Phase.OTHER]])

    @cached_property
    def left_out_ns(self) -> float:
        """The wall time in the mean step that belongs to events that were filtered out of the trace."""
        return float(self._wall.amount[self._wall.is_left_out].sum() / self.step_count)

    @cached_property
    def device_steps_ns(self) -> Ints:
        """For each step that is averaged, the wall time in which a GPU computed or copied."""
        on_device = self._wall.only(self._wall.resource == Resource.DEVICE)
        return sum_by(np.searchsorted(self.steps, on_device.step), on_device.amount, self.step_count)

    def charges(self, metric: str) -> Charges:
        """The costs, summed by event and step. The metric `kernels` counts kernels and copies."""
        if metric not in self._charges:
            own = self._costs_by_entry(metric)
            own = own.only(own.phase != Phase.COMPILE)
            number, first = group_numbers(own.row, own.step)
            window = np.searchsorted(self.steps, own.step[first])
            self._charges[metric] = Charges(own.row[first], window, sum_by(number, own.amount, len(first)))
        return self._charges[metric]

    def _costs_by_entry(self, metric: str) -> costs.Costs:
        tables = self.tables
        if metric == "kernels":
            return costs.event_counts(tables, np.flatnonzero(tables.is_work & mean_step_events(tables)))
        own = self._wall if metric == "wall" else costs.mean_step_costs(tables, cast(costs.Metric, metric))
        if metric == "host":
            # With `with_stack=True`, even sleeping threads have Python frames. So count a thread only if it
            # ran an op, and count a library frame only if it is inside an event that the flame graph shows.
            runs_ops = mask_of(tables.lane[~tables.of_kind(Kind.PYTHON)], tables.lane.max() + 1)[tables.lane]
            is_shown = nearest(tables.caller, visible_rows(tables, "user")) >= 0
            return own.only((runs_ops & is_shown)[own.row])
        entry = own.row.copy()
        if metric == "wall":
            differs, number, _ = self._wall_extras
            entry[differs] = len(tables) + number
        elif metric == "calls":
            extra = np.flatnonzero(self._extras.is_inner_call)
            entry[self._is_inner_call[own.row] & (self.window[own.row] >= 0)] = len(tables) + extra
        return own._replace(row=entry)

    @cached_property
    def _wall(self) -> costs.Costs:
        return costs.mean_step_costs(self.tables, "wall")

    @cached_property
    def _wall_extras(self) -> tuple[Mask, Ints, costs.Costs]:
        """Find wall times listed apart from their event: (mask, each time's group, a sample per group)."""
        wall = self._wall
        differs = (wall.phase != take(self.tables.column("phase"), wall.row, Phase.OTHER)) | wall.is_left_out
        own = wall.only(differs)
        number, first = group_numbers(own.row, own.phase, own.is_left_out.astype(np.int8))
        return differs, number, own.only(first)

    @cached_property
    def _is_inner_call(self) -> Mask:
        """True for an op inside its own alias (`abs` in `absolute`). A diff counts both as one call."""
        is_inner: Mask = self.tables.column("is_call") & (self.window >= 0) & ~self.is_call
        return is_inner & ~self.tables.named(STEP_MARK)

    @cached_property
    def _extras(self) -> _Extras:
        wall, inner = self._wall_extras[2], np.flatnonzero(self._is_inner_call)
        return _Extras(
            np.concatenate([wall.row, inner]),
            np.concatenate([wall.phase, self.tables.column("phase")[inner]]),
            np.concatenate([wall.is_left_out, np.zeros(len(inner), dtype=bool)]),
            np.arange(len(wall.row) + len(inner)) >= len(wall.row),
        )


def comparable_runs(sides: list[list[Tables]]) -> list[list[RunCosts]]:
    """Prepare each side's traces, without the profiler's overhead and other programs' load.

    Each trace's own figure for the overhead is noisy, and the noise would look like a change. So traces
    that were recorded alike share one cost for each event, as far as that agrees with what each measured.
    Page faults are not shared, since they don't follow from the events.
    """
    in_threads(overhead, set(chain(*sides)), min(map(len, chain(*sides))))
    alike = defaultdict(list)
    for tables in chain(*sides):
        alike[_recording_of(tables)].append(tables)
    overhead_ns: dict[Tables, float] = defaultdict(float)
    for group in alike.values():
        if total_ns := sum(overhead(tables).ns - overhead(tables).faults_ns for tables in group):
            usual_ns = np.array([exposed_ns(tables, own_costs=False) for tables in group])
            overhead_ns |= zip(group, total_ns * usual_ns / max(1, usual_ns.sum()), strict=True)
    for tables in chain(*sides):
        own = overhead(tables)
        overhead_ns[tables] += own.faults_ns
        if own.is_measured:
            leeway_ns = _MEASURED_ERROR * step_time_frame(tables)["unprofiled_ns"].iloc[0]
            overhead_ns[tables] = float(np.clip(overhead_ns[tables], own.ns - leeway_ns, own.ns + leeway_ns))
    cuts_pauses = _load_is_from_outside(list(chain(*sides)))
    return [
        [
            RunCosts(tables, overhead_ns[tables], cuts_pauses, row)
            for tables, row in zip(side, lone_collections(side), strict=True)
        ]
        for side in sides
    ]


def overhead_doubt_ns(sides: Sequence[Sequence[RunCosts]]) -> float:
    """How much of a change may be an error in the overhead. Runs recorded alike share that error."""
    runs = list(chain(*sides))
    is_alike = len({_recording_of(run.recorded) for run in runs}) == 1
    return 0.0 if is_alike else _OVERHEAD_ERROR * max(run.overhead_ns for run in runs)


def _recording_of(tables: Tables) -> tuple[str, ...]:
    return tuple(repr(tables.meta.get(key)) for key in _RECORDING_METADATA)


def _load_is_from_outside(traces: list[Tables]) -> bool:
    """False if a program's own threads or workers may have taken its core, which is part of its cost."""
    settings = [own for tables in traces if isinstance(own := tables.meta.get("settings"), dict)]
    threads = {repr(own.get("num_threads")) for own in settings}
    return len(threads) <= 1 and not any(tables.named(LOADER_WITH_WORKERS).any() for tables in traces)
