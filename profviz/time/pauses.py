"""Time that a step lost by chance: to waits for a core, the profiler's page faults, or a garbage collection.

A recording knows how many waits and faults each step had, but not when. The scheduler takes a core away
for milliseconds at a time, so the pauses are looked for in the calls that took far longer than their like.
"""

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Ints, Mask, group_numbers, sum_by, take
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.schema import Kind, Resource
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.tables.vocabulary.runtime import CALL_OF_COLLECT, GARBAGE_COLLECTION
from profviz.time.baseline import MOST_FAULT_NS, plain_steps
from profviz.time.fresh_memory import without_fresh_memory
from profviz.time.ledger import Ledger, step_ledger, wall_windows
from profviz.time.mean_step import mean_ledger, steady_steps, step_count
from profviz.time.time_cut import with_time_cut

# Even a quiet machine runs other threads now and then. It counts as busy from this share of the time.
_BUSY_SHARE = 0.05
_SHORTEST_PAUSE_NS = 50_000
_LEAST_PLAIN_STEPS, _LEAST_BURST, _NOTABLE_SHARE = 2, 256, 0.02
_DWARFS = 3
_MANY_CALLS, _SOME_STEPS, _LONG_NS = 20, 3, 2_000_000


@cached_per_trace
def paused_share(tables: Tables) -> float:
    """The share of the steady steps that they waited for a core. It is 0 if that is small or unknown."""
    steps = _timed_steps(tables)
    steps = steps[steps.index.isin(steady_steps(tables))]
    share = float(steps["descheduled_ns"].sum() / max(1, steps["wall_ns"].sum()))
    return min(share, 0.99) if share > _BUSY_SHARE else 0.0


def knows_pauses(tables: Tables) -> bool:
    return len(_timed_steps(tables)) > 0


def _timed_steps(tables: Tables) -> pd.DataFrame:
    steps = tables.history.query("step >= 0 and descheduled_ns >= 0 and wall_ns > 0")
    return steps.drop_duplicates("step").set_index("step")


@cached_per_trace
def without_pauses(tables: Tables, part: float = 1) -> Tables:
    """The trace without start-up, bursts of page faults and this `part` of each wait for a core."""
    if not paused_share(tables) or not part:
        return without_fault_bursts(tables)
    steps, tables = _timed_steps(tables), without_fault_bursts(tables)
    paused_ns = wall_windows(tables)["step"].map(steps["descheduled_ns"]).fillna(0).to_numpy(np.int64)
    ledger = step_ledger(tables)
    ledger = ledger.only(ledger.resource >= Resource.DATA)
    cuts_ns = _opening_waits(tables, ledger, steps["opening_wait_ns"])
    unplaced_ns = paused_ns - sum_by(ledger.window, cuts_ns, len(paused_ns))
    cuts_ns += _stalls(tables, ledger._replace(dur_ns=ledger.dur_ns - cuts_ns), unplaced_ns)
    # A long call is interrupted every time, so it shows no excess. But beside a GPU, the pauses that were not
    # found may have been hidden behind its work.
    if not tables.is_work.any():
        rest_ns, count = ledger.dur_ns - cuts_ns, len(paused_ns)
        unfound_ns = paused_ns - sum_by(ledger.window, cuts_ns, count)
        share = np.minimum(unfound_ns / np.maximum(1, sum_by(ledger.window, rest_ns, count)), 0.99)
        cuts_ns += (rest_ns * share[ledger.window]).astype(np.int64)
    return with_time_cut(
        tables, ledger.start_ns, np.minimum((part * cuts_ns).astype(np.int64), ledger.dur_ns - 1)
    )


@cached_per_trace
def without_fault_bursts(tables: Tables) -> Tables:
    """The trace without start-up, fresh memory, and the page faults that only some recorded steps have.

    The profiler's events lie between the tensors on the heap. In one step, that can make malloc return a
    large tensor's memory to the system after each op, and the op then takes many times as long.
    """
    plain, tables = plain_steps(tables), without_fresh_memory(tables)
    steps = tables.history[tables.history["step"].isin(steady_steps(tables))].drop_duplicates("step")
    if len(plain) < _LEAST_PLAIN_STEPS or tables.is_work.any() or tables.is_selection:
        return tables
    usual = max(plain["page_faults"].max(), steps["page_faults"].min())
    extra = steps.set_index("step")["page_faults"] - usual
    if not (extra := extra[extra > _LEAST_BURST]).any():
        return tables
    most_ns = wall_windows(tables)["step"].map(MOST_FAULT_NS * extra).fillna(0).to_numpy(np.int64)
    ledger, is_op = step_ledger(tables), tables.of_kind(Kind.OP) & (tables.column("shapes") >= 0)
    ledger = ledger.only(take(is_op, ledger.row, False))
    cuts_ns = _stalls(tables, ledger, most_ns)
    is_notable = cuts_ns.sum() > _NOTABLE_SHARE * steps["wall_ns"].sum()
    return with_time_cut(tables, ledger.start_ns, cuts_ns) if is_notable else tables


@cached_per_trace
def paused_calls(tables: Tables) -> Mask:
    """True for a call of a Python function that every step calls often, if this one took longer by itself
    than all the others together. The function then only happened to be running when its thread stood still.
    """
    is_long = tables.of_kind(Kind.PYTHON) & (tables.column("self_ns") >= _LONG_NS)
    if step_count(tables) < _SOME_STEPS or not is_long.any():
        return np.zeros(len(tables), dtype=bool)
    key, self_ns = tables.column("key"), tables.column("self_ns")
    is_often = np.bincount(key) >= _MANY_CALLS * step_count(tables)
    # A built-in, such as `sleep` or `write`, may well be slow once.
    is_long &= tables.where("name", parse_frame)
    found: Mask = is_long & is_often[key] & (2 * self_ns > np.bincount(key, self_ns)[key])
    return found


def lone_collections(runs: list[Tables]) -> list[int]:
    """For each run, the row of a garbage collection that dwarfs all others of these runs, or -1.

    Python's full collections may be thousands of steps apart, so a single one among a few steps is chance.
    """
    times_ns, found = [_collections_ns(tables) for tables in runs], [-1] * len(runs)
    run = int(np.argmax([one.max(initial=0) for one in times_ns]))
    second_ns, longest_ns = np.sort(np.concatenate([[0, 0], *(one[one > 0] for one in times_ns)]))[-2:]
    least_ns = max(_DWARFS * second_ns, _NOTABLE_SHARE * mean_ledger(runs[run]).dur_ns.sum())
    if longest_ns > least_ns and sum(map(step_count, runs)) > 1:
        found[run] = int(times_ns[run].argmax())
    return found


def _collections_ns(tables: Tables) -> Ints:
    """For each event, what it adds to the steady steps if it is a collection that Python began by itself."""
    is_collection = tables.of_kind(Kind.OTHER) & tables.named(f"{GARBAGE_COLLECTION}$")
    if not is_collection.any():
        return np.zeros(0, dtype=np.int64)
    is_collection &= ~take(tables.named(CALL_OF_COLLECT), tables.parent, False)
    # A collection calls the finalizers of what it frees, and their time is part of the pause.
    row = take(nearest(tables.caller, is_collection), mean_ledger(tables).row)
    return sum_by(row[row >= 0], mean_ledger(tables).dur_ns[row >= 0], len(tables))


def without_event(tables: Tables, row: int) -> Tables:
    """The trace without the time that the steps spent in one event and in what it calls."""
    is_inside = nearest(tables.caller, np.arange(len(tables)) == row) >= 0
    own = step_ledger(tables).only(take(is_inside, step_ledger(tables).row, False))
    return with_time_cut(tables, own.start_ns, own.dur_ns - 1)


def _opening_waits(tables: Tables, ledger: Ledger, waits_ns: pd.Series) -> Ints:
    """For each piece, the wait that `run.step()` measured in itself. It may recur, so it is no outlier."""
    windows = wall_windows(tables)
    wait_ns = windows["step"].map(waits_ns.clip(lower=0)).fillna(0).to_numpy(np.int64)[ledger.window]
    middle_ns = windows["start_ns"].to_numpy()[ledger.window] + wait_ns // 2
    has_it = (ledger.start_ns <= middle_ns) & (middle_ns < ledger.start_ns + ledger.dur_ns)
    return np.where(has_it, np.minimum(wait_ns, ledger.dur_ns - 1), 0)


def _stalls(tables: Tables, ledger: Ledger, most_ns: Ints) -> Ints:
    """By how much each piece took longer than its like, up to `most_ns` a step."""
    key, shapes = (take(tables.column(name), ledger.row) for name in ("key", "shapes"))
    # The gaps between a frame's calls differ by design, so compare only those between the same two calls.
    is_gap = ~take(tables.of_kind(Kind.OP), ledger.row, False)
    around = [np.where(is_gap, np.roll(key, by), -1) for by in (1, -1)]
    # The ops inside an op cut it into pieces, of which one has nearly all its work.
    is_main = ledger.dur_ns == pd.Series(ledger.dur_ns).groupby(ledger.row).transform("max").to_numpy()
    like = group_numbers(key, shapes, *around, (is_main & ~is_gap).astype(np.int8))[0]
    excess_ns = ledger.dur_ns - pd.Series(ledger.dur_ns).groupby(like).transform("median").to_numpy(np.int64)
    excess_ns *= excess_ns >= _SHORTEST_PAUSE_NS
    # In each step, take the largest excesses first.
    order = np.lexsort((-excess_ns, ledger.window))
    so_far_ns = pd.Series(excess_ns[order], order).groupby(ledger.window[order]).cumsum().sort_index()
    cuts_ns: Ints = np.clip(most_ns[ledger.window] - (so_far_ns.to_numpy() - excess_ns), 0, excess_ns)
    return cuts_ns
