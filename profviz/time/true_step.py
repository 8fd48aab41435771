"""The step without the profiler, which summaries, rankings, findings and diffs describe.

Recording an op or a Python call costs up to a microsecond. That cost is charged to the event and to its
caller, and cut out of the trace's time wherever no GPU work hid it.
"""

from typing import NamedTuple

import numpy as np

from profviz.arrays.forest import nearest_above
from profviz.arrays.indexing import Array, Mask, sum_by, take
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.schema import Kind, Resource
from profviz.tables.vocabulary.loop import LOADER_WITH_WORKERS, STEP_MARK
from profviz.time.baseline import (
    MOST_FAULT_NS,
    against_quickest_step,
    cold_cache_ns,
    measured_overhead_ns,
)
from profviz.time.dataloader import in_loader_worker
from profviz.time.host_timeline import host_timelines
from profviz.time.ledger import Ledger, step_ledger, wall_windows
from profviz.time.mean_step import mean_ledger, slowest_worker_events, step_count
from profviz.time.pauses import paused_share, without_fault_bursts, without_pauses
from profviz.time.replay.wait_graph import can_replay
from profviz.time.replay.what_if import Change, mean_step_saving_ns
from profviz.time.time_cut import with_time_cut
from profviz.time.without_startup import without_startup

# The costs on a usual server, for a trace that has no `unit_costs` of its own. `module_ns` is for the spans
# that only `pv.record` makes, and `step_ns` for a call of `run.step()`.
USUAL_COSTS = {"op_ns": 600, "frame_ns": 220, "module_ns": 2000, "launch_ns": 1500, "step_ns": 150_000}
# Without its inputs' shapes, an op costs this share of that.
_WITHOUT_SHAPES = 0.45
# The calibration's loop keeps the profiler's code and data in the processor's caches. In a model, the work
# between two events evicts them, so an event's cost grows with the square root of that work, by this factor.
# A module's span has more code, and is never warm. Both are fitted to `SEEN` in `benchmarks/overhead.py`.
_COLD_FACTOR, _MODULE_FACTOR = 1.2, 1.8
# The cost stops growing once the caches are empty. Beside a GPU, no tensors pass through them.
_MOST_COLD, _MOST_COLD_BESIDE_GPU = 3.5, 2.0
# Less overhead than this share of a step counts as none. The usual costs are rough, so they need more.
_LEAST_SHARE, _LEAST_USUAL_SHARE = 0.02, 0.1
# No event is taken to be more than this share overhead, and an estimate leaves this much of the host's time.
_MOST_OF_EVENT, _MOST_USUAL_SHARE = 0.9, 0.5
# A measured difference is believed up to this many times the events' cost, plus this share of a step, plus
# the added page faults. Beyond that, the steps without the profiler must have done other work.
_MOST_RATIO, _MOST_NOISE = 4, 0.25
_LONG_NS = 1_000_000


class Overhead(NamedTuple):
    ns: float
    """What recording adds to every step. It is 0 where that is negligible."""
    is_measured: bool
    is_calibrated: bool
    faults_ns: float = 0.0
    """The part of an estimate that is page faults. They hit one run and spare the next."""


@cached_per_trace
def overhead(tables: Tables) -> Overhead:
    tables, is_calibrated = without_fault_bursts(tables), isinstance(tables.meta.get("unit_costs"), dict)
    # Time is cut from all processes at once, so one rank's overhead would shorten another's kernels.
    if tables.steps["worker"].nunique() > 1:
        return Overhead(0.0, False, is_calibrated)
    ledger = mean_ledger(tables)
    wall_ns, host_ns = (
        ledger.dur_ns[one].sum() / step_count(tables) for one in (..., ledger.resource >= Resource.DATA)
    )
    least_ns = wall_ns * (_LEAST_SHARE if is_calibrated else _LEAST_USUAL_SHARE)
    measured_ns, own_ns, added_ns, page_faults = None, _recorder_ns(tables), 0.0, 0.0
    if len(tables.history) and not tables.is_selection:
        measured_ns, (added_ns, page_faults) = measured_overhead_ns(tables), against_quickest_step(tables)
    events_ns = _events_ns(tables, True)
    believable_ns = _MOST_RATIO * events_ns + own_ns + _MOST_NOISE * wall_ns + MOST_FAULT_NS * page_faults
    faults_ns = 0.0
    if measured_ns is not None and abs(measured_ns) <= believable_ns:
        ns, least_ns = min(measured_ns, _MOST_OF_EVENT * host_ns), _LEAST_SHARE * wall_ns
    else:
        measured_ns, ns = None, min(events_ns + own_ns, host_ns)
        if ns >= least_ns:
            most_ns = host_ns * (_MOST_OF_EVENT if is_calibrated else _MOST_USUAL_SHARE)
            ns = min(exposed_ns(tables, True) + own_ns, most_ns)
        faults_ns = max(0, min(min(added_ns, _MOST_OF_EVENT * host_ns) - ns, MOST_FAULT_NS * page_faults))
    is_measured = measured_ns is not None
    if ns + faults_ns < least_ns:
        return Overhead(0.0, is_measured, is_calibrated)
    return Overhead(ns + faults_ns, is_measured, is_calibrated, faults_ns)


def _recorder_ns(tables: Tables) -> float:
    """The recorder's own cost in the mean step, which no event has. Beside a GPU it may be hidden."""
    if tables.history.empty or tables.is_selection or tables.is_work.any():
        return 0.0
    return float(_unit_costs(tables, True)["step_ns"] + cold_cache_ns(tables).mean())


def is_corrected(tables: Tables) -> bool:
    """Whether `true_step` takes anything out for the profiler."""
    return bool(overhead(tables).ns > 0) or without_fault_bursts(tables) is not without_startup(tables)


def is_unexplained(tables: Tables) -> bool:
    """Whether most of a recorded step was measured as overhead, and far more than its events account for."""
    cost, wall_ns = overhead(tables), mean_ledger(tables).dur_ns.sum() / step_count(tables)
    explained_ns = (
        _MOST_RATIO * _events_ns(tables, True) + _recorder_ns(tables) if cost.is_measured else np.inf
    )
    return bool(cost.ns > max(wall_ns / 2, explained_ns))


def true_step(tables: Tables) -> Tables:
    """The trace without start-up and without the profiler's overhead. Its rows are those of `tables`."""
    return without_overhead(tables, overhead(tables).ns)


@cached_per_trace
def without_overhead(tables: Tables, ns: float, cuts_pauses: bool = False) -> Tables:
    """Cut `ns` from the mean step, out of the events that caused it, and the like from the other steps.

    With `cuts_pauses`, all waits for a core go too. Otherwise those go that the profiler's own work had.
    """
    even = without_fault_bursts(tables)
    cold_ns = cold_cache_ns(even) * min(1, ns / max(1, cold_cache_ns(even).mean()))
    running_ns = mean_ledger(even).dur_ns.sum() / step_count(tables) * (1 - paused_share(tables))
    tables = without_pauses(tables, 1 if cuts_pauses else min(1, ns / max(1, running_ns)))
    if not ns:
        return tables
    every, counted = (
        one.only(one.resource >= Resource.DATA) for one in (step_ledger(tables), mean_ledger(tables))
    )
    share, wanted_ns = (
        take(_overhead_shares(tables, True), counted.row, 0.0),
        ns * step_count(tables) - cold_ns.sum(),
    )
    factor = 1.0
    for _ in range(8):
        cut_ns = float(counted.dur_ns @ np.minimum(factor * share, _MOST_OF_EVENT))
        factor = min(factor * wanted_ns / max(1, cut_ns), _MOST_RATIO)
    # What the events don't explain, such as colder caches, slows the rest of the host's work alike.
    room = (_MOST_OF_EVENT - np.minimum(factor * share, _MOST_OF_EVENT)) * _can_be_slowed(tables, counted)
    unexplained_ns = wanted_ns - counted.dur_ns @ np.minimum(factor * share, _MOST_OF_EVENT)
    rest = np.clip(unexplained_ns / max(1, float(counted.dur_ns @ room)), 0, 1)
    share = np.minimum(factor * take(_overhead_shares(tables, True), every.row, 0.0), _MOST_OF_EVENT)
    share += rest * (_MOST_OF_EVENT - share) * _can_be_slowed(tables, every)
    # Only the first steps after the profiler's start have cold caches.
    room = (_MOST_OF_EVENT - share) * _can_be_slowed(tables, every)
    by_window_ns = wall_windows(tables)["step"].map(cold_ns).fillna(0).to_numpy()
    room_ns = np.bincount(every.window, every.dur_ns * room, len(by_window_ns))
    share += room * np.minimum(by_window_ns / np.maximum(room_ns, 1), 1)[every.window]
    cuts_ns = np.rint(every.dur_ns * share).astype(np.int64)
    return with_time_cut(tables, every.start_ns, np.minimum(cuts_ns, every.dur_ns - 1))


def _can_be_slowed(tables: Tables, pieces: Ledger) -> Mask:
    """False for a long stretch without any op or call, such as a sleep or the reading of a file."""
    found: Mask = take(tables.of_kind(Kind.OP), pieces.row, False) | (pieces.dur_ns < _LONG_NS)
    return found


def exposed_ns(tables: Tables, own_costs: bool) -> float:
    """What the events' costs add to the mean step, given that the host may have had to wait anyway."""
    tables = without_startup(tables)
    ledger, steps = mean_ledger(tables), step_count(tables)
    if tables.is_work.any() and can_replay(tables):
        scale = 1 - np.minimum(_overhead_shares(tables, own_costs), _MOST_OF_EVENT)
        ns = mean_step_saving_ns(tables, Change(tables.is_host, scale)) / steps
    else:
        ns = _events_ns(tables, own_costs)
    waits = (ledger.resource == Resource.DATA) & tables.named(LOADER_WITH_WORKERS).any()
    return max(0.0, ns - ledger.dur_ns[waits].sum() / steps)


def _events_ns(tables: Tables, own_costs: bool) -> float:
    return float(_event_costs(tables, own_costs)[slowest_worker_events(tables)].sum() / step_count(tables))


def _unit_costs(tables: Tables, own_costs: bool) -> dict[str, float]:
    """What recording adds to each kind of call, by the trace's calibration if `own_costs` and it has one."""
    own = tables.meta.get("unit_costs") if own_costs else None
    numbers = (
        {name: ns for name, ns in own.items() if isinstance(ns, int) and 0 <= ns < 1e7}
        if isinstance(own, dict)
        else {}
    )
    usual_op_ns = USUAL_COSTS["op_ns"] * (1 if tables.texts("shapes") else _WITHOUT_SHAPES)
    return USUAL_COSTS | {"op_ns": usual_op_ns} | numbers


@cached_per_trace
def _event_costs(tables: Tables, own_costs: bool) -> Array:
    """What recording each event cost."""
    costs = _unit_costs(tables, own_costs)
    is_span = tables.column("is_module") & tables.of_kind(Kind.OTHER) & (tables.column("graph_part") == 0)
    found: Array = np.select(
        [
            tables.of_kind(Kind.OP, Kind.ANNOTATION),
            tables.of_kind(Kind.PYTHON),
            tables.of_kind(Kind.RUNTIME),
            is_span,
        ],
        [
            costs["op_ns"],
            costs["frame_ns"],
            costs["launch_ns"],
            costs["module_ns"] * _MODULE_FACTOR,
        ],
    )
    found *= tables.is_nested & ~in_loader_worker(tables) & ~tables.named(STEP_MARK)
    # Nothing is known of how a launch's cost, which is CUPTI's, depends on the caches.
    is_fixed, counted = is_span | tables.of_kind(Kind.RUNTIME), slowest_worker_events(tables)
    fixed_ns = found[counted & is_fixed].sum() + _recorder_ns(tables) * step_count(tables)
    ratio = _cold_ratio(tables, found[counted & ~is_fixed].sum(), fixed_ns)
    return found * np.where(is_fixed, 1, ratio)


def _cold_ratio(tables: Tables, warm_ns: float, fixed_ns: float) -> float:
    """How many times their calibrated cost, `warm_ns`, the ops and frames of the mean steps took."""
    ledger = mean_ledger(tables)
    host = ledger.only(ledger.resource >= Resource.DATA)
    busy_ns = host.dur_ns[_can_be_slowed(tables, host)].sum() * (1 - paused_share(tables)) - fixed_ns
    # In units of `warm_ns`, the ratio is factor * sqrt(work), and work + ratio is the busy time.
    busy, square = max(busy_ns, 0) / max(warm_ns, 1), _COLD_FACTOR**2
    ratio = (np.sqrt(square**2 + 4 * square * busy) - square) / 2
    return float(np.clip(ratio, 1, _MOST_COLD_BESIDE_GPU if tables.is_work.any() else _MOST_COLD))


@cached_per_trace
def _overhead_shares(tables: Tables, own_costs: bool) -> Array:
    """The share of overhead in each event's self time: half its own cost, and half its callees' costs."""
    costs_ns, size = _event_costs(tables, own_costs), len(tables)
    # A step's mark takes no time from the Python frame around it.
    caller = nearest_above(tables.caller, ~tables.named(STEP_MARK))
    caller = np.where(caller >= 0, caller, tables.caller)
    charged_ns = (costs_ns + np.bincount(caller + 1, costs_ns, size + 1)[1:]) / 2
    self_ns = sum(sum_by(one.pieces.row, one.pieces.dur_ns, size) for one in host_timelines(tables).values())
    if own_costs and len(tables.history):
        # The frames of `run.step()` are dropped, so its time is in the frame in which a step begins.
        ledger = step_ledger(tables)
        first = ledger.row[np.unique(ledger.window, return_index=True)[1]]
        frames = first[take(tables.of_kind(Kind.PYTHON), first, False)]
        np.add.at(charged_ns, frames, _unit_costs(tables, True)["step_ns"])
    shares: Array = charged_ns / np.maximum(self_ns, 1)
    return shares
