"""Page faults for memory that the process takes only because it is being recorded.

The profiler's small blocks fill the slivers between tensors on the heap, most of all with shapes. A freed
tensor's place is then too tight for the next one, so the process grows. In a virtual machine, the page
faults of that can make a step many times as long, and their price can change from one step to the next.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from profviz.arrays.indexing import take
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.schema import Category, Kind
from profviz.time.baseline import MOST_FAULT_NS, PAGE_BYTES, own_ns, plain_steps
from profviz.time.ledger import step_ledger, wall_windows
from profviz.time.mean_step import steady_steps
from profviz.time.time_cut import with_time_cut
from profviz.time.without_startup import without_startup

_LEAST_GROWTH_BYTES = 10_000_000
# What a fault costs at least and at most if the page was used before.
_REUSED_FAULT_NS, _USUAL_FAULT_NS = 1000, 2500
# A shorter op can have had only a few faults.
_SHORTEST_OP_NS = 50_000
_MOST_OF_OP, _MOST_OF_STEP = 0.99, 2 / 3


@cached_per_trace
def fresh_memory(tables: Tables) -> pd.DataFrame:
    """The `page_faults` and `system_ns` of fresh memory, for each steady step that has any."""
    if tables.is_work.any() or tables.is_selection or not tables.device_measured or tables.history.empty:
        return tables.history[["page_faults", "system_ns"]].iloc[:0]
    history = tables.history.assign(grown_bytes=tables.history["memory_bytes"].diff())
    steps = history[history["step"].isin(steady_steps(tables))].drop_duplicates("step").set_index("step")
    plain, grown_bytes = history.loc[plain_steps(tables).index], steps["grown_bytes"]
    if len(plain):
        # A program that leaks grows without the profiler too.
        grown_bytes = grown_bytes - max(0, plain["grown_bytes"].fillna(0).median())
    else:
        # With nothing to compare, growth in a few steps may be the program's own.
        # The first step's growth is unknown.
        usual_bytes = grown_bytes.dropna().median()
        grown_bytes = grown_bytes.fillna(usual_bytes) * (usual_bytes >= _LEAST_GROWTH_BYTES)
    faults, system_ns = steps["page_faults"], steps["system_ns"]
    fresh = faults.clip(upper=grown_bytes / PAGE_BYTES).where(grown_bytes >= _LEAST_GROWTH_BYTES, 0)
    other_ns = (faults - fresh) * (system_ns / faults.clip(lower=1)).clip(upper=_REUSED_FAULT_NS)
    ns = (system_ns - other_ns).clip(upper=MOST_FAULT_NS * fresh)
    are_most = (ns > _MOST_OF_STEP * own_ns(steps)).any()
    if are_most:
        # What a hypervisor spends on a fault is not always booked as system time. The step with the least
        # left over shows how long the others would take.
        ns = (own_ns(steps) - (own_ns(steps) - ns).min()).clip(upper=MOST_FAULT_NS * fresh)
    if len(plain):
        ns = ns.clip(upper=own_ns(steps) - own_ns(plain).median())
    elif not are_most and ns.sum() <= _USUAL_FAULT_NS * fresh.sum():
        # malloc returns large tensors to the system, so the program alone may have as many faults.
        ns *= 0
    return pd.DataFrame({"page_faults": fresh, "system_ns": ns})[ns > 0].astype("int64")


@cached_per_trace
def without_fresh_memory(tables: Tables) -> Tables:
    """The trace without start-up, and with those faults taken out of its ops and its history."""
    fresh, tables = fresh_memory(tables), without_startup(tables)
    if fresh.empty:
        return tables
    wanted_ns = wall_windows(tables)["step"].map(fresh["system_ns"]).fillna(0).to_numpy()
    ops = step_ledger(tables)
    ops = ops.only(take(tables.of_kind(Kind.OP), ops.row, False) & (ops.dur_ns >= _SHORTEST_OP_NS))

    def step_ns(ns: np.ndarray) -> np.ndarray:
        return np.bincount(ops.window, ns, len(wanted_ns))

    # No trace says which ops had the faults, so they are spread over all. But if they are most of the ops'
    # time, and so are the ops that only write memory, then these had them.
    only_writes = np.isin(tables.column("category")[ops.row], [Category.ELEMENTWISE, Category.COPY])
    is_theirs = (2 * wanted_ns > step_ns(ops.dur_ns)) & (step_ns(ops.dur_ns * only_writes) > 0.9 * wanted_ns)
    room_ns = _MOST_OF_OP * ops.dur_ns * (only_writes | ~is_theirs[ops.window])
    cuts_ns = room_ns * np.minimum(1, wanted_ns / np.maximum(1, step_ns(room_ns)))[ops.window]
    tables = with_time_cut(tables, ops.start_ns, cuts_ns.astype(np.int64))
    history, names = tables.history, ("page_faults", "system_ns")
    less = {
        name: history[name] - history["step"].map(fresh[name]).fillna(0).astype("int64") for name in names
    }
    return replace(tables, history=history.assign(**less))
