"""Some steps take far longer than the others."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Array, Ints, Mask, group_numbers, sum_by
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.lasting_change import lasting_change, timed_steps
from profviz.queries.step_difference import step_difference
from profviz.queries.wording import named_steps
from profviz.tables.schema import Category, Resource
from profviz.tables.units import counted, format_ns
from profviz.tables.vocabulary.loop import LOADER_WITH_WORKERS, OPTIMIZER_STEP
from profviz.tables.vocabulary.ops import CUDNN_OP
from profviz.time.ledger import wall_windows
from profviz.time.pauses import paused_calls, paused_share
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.02
EXPLAINED_BY = ("gc_pause", "allocator_stall", "data_loading", "python_bound", "exposed_communication")
_RATIO, _LEAST_STEPS, _NEIGHBOURS = 1.5, 3, 5
# In a trace of up to this many steps, one long wait for data may be periodic: N workers stall every Nth step.
_LONGEST_RHYTHM = 16
# An interrupt, or another thread that takes the GIL, can add this much to any step on a CPU.
_JITTER_NS = 1_000_000


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, steps = inspection.tables, timed_steps(inspection.tables)
    # With gradient accumulation only some steps update the weights, and those are longer by design.
    updates = steps["step"].isin(tables.column("step")[tables.named(OPTIMIZER_STEP) & tables.is_host])
    # After a lasting change, a step is compared with the others on its own side of the change.
    era: Array = np.zeros(len(steps), dtype=np.int64)
    if (lasting := lasting_change(tables)) and len(lasting.after):
        era = (
            np.arange(len(steps)) // _NEIGHBOURS
            if lasting.is_gradual
            else (steps["start_ns"] >= lasting.after["start_ns"].min()).to_numpy()
        )
    if len(tables.history) and len(tables.cycles) > tables.cycles["worker"].nunique():
        # So is a step in one of a long run's windows, with the others of that window.
        era = (steps["step"].diff() > 1).cumsum().to_numpy()
    alike = steps.groupby([updates, era])["dur_ns"]
    steps = steps.assign(usual_ns=alike.transform("quantile", 0.5, interpolation="lower"))
    is_slow = steps["dur_ns"] - _rhythm_ns(inspection, steps) > _RATIO * steps["usual_ns"]
    # A step with a longer prompt or a larger batch is expected to take longer, so it is not an outlier.
    items = steps["items"].where(steps["items"] > 0)
    more_work = (items / items.groupby(updates).transform("median")).fillna(1).clip(lower=1)
    is_slow &= steps["dur_ns"] > _RATIO * more_work * steps["usual_ns"]
    # A thread that loses its core comes back to cold caches, so a long wait slows the rest of its step too.
    is_slow &= steps["dur_ns"] - steps["usual_ns"] > steps["waited_ns"]
    if len(tables.history) and not tables.is_work.any():
        is_slow &= steps["dur_ns"] - steps["usual_ns"] > _JITTER_NS
    # On a busy machine, a step that waited less for a core may only have waited more for another process.
    whole_ns = steps["dur_ns"] + steps["waited_ns"]
    is_slow &= whole_ns > _RATIO * whole_ns.groupby([updates, era]).transform("quantile", 0.5, "lower")
    slow = steps[(alike.transform("size") >= _LEAST_STEPS) & is_slow]
    if len(slow):
        slow = slow.assign(excess_ns=slow["dur_ns"] - slow["usual_ns"]).sort_values(
            "excess_ns", ascending=False
        )
        rows = tables.rows_of(slow["mark_id"].to_numpy())
        step, longest_ns, usual_ns = (int(slow[name].iloc[0]) for name in ("step", "dur_ns", "usual_ns"))
        usual = steps[~is_slow & (updates == updates[slow.index[0]])]
        other = usual.index[(usual["dur_ns"] - usual_ns).abs().argmin()]
        figures = {"step": step, "slow_ns": longest_ns, "usual_ns": usual_ns, "others": len(slow) - 1}
        figures["usual_step"] = int(steps["step"][other])
        difference = step_difference(tables, inspection.ledger, slow.index[:1].to_numpy(), np.array([other]))
        facts: dict[str, Any] = {"row": difference.row, "phase": difference.phase}
        facts["was_busy"] = bool(paused_share(inspection.recorded))
        facts["is_pause"] = difference.row >= 0 and paused_calls(tables)[difference.row]
        gaps = np.diff(np.sort(slow["step"]))
        if len(gaps) > 1 and (gaps == gaps[0]).all() and gaps[0] > 1:
            figures["period"] = gaps[0]
        change = None
        if (new := _first_uses(inspection, difference.row, slow)) is not None:
            change = Change(new, 0)
            facts |= {
                "new_shape_steps": sorted(slow["step"]),
                "uses_cudnn": (new & tables.named(CUDNN_OP)).any(),
            }
        cost_ns = int(slow["excess_ns"].sum())
        yield Finding(
            cost_ns, rows[rows >= 0], change, figures | difference.figures, facts, difference.causes
        )


def _first_uses(inspection: Inspection, row: int, slow: pd.DataFrame) -> Mask | None:
    """If the steps are `slow` because the op at `row` meets a new shape, the host's work in those calls."""
    tables, step, shapes = (
        inspection.tables,
        inspection.tables.column("step"),
        inspection.tables.column("shapes"),
    )
    if row < 0 or shapes[row] < 0:
        return None
    calls = np.flatnonzero(tables.column("key") == tables.column("key")[row])
    shape, first = group_numbers(shapes[calls])
    # In the trace's first step every shape is seen for the first time, also one that all steps have.
    varies = pd.Series(step[calls]).groupby(shape).nunique().to_numpy() < len(np.unique(step[calls]))
    new = calls[first][np.isin(step[calls[first]], slow["step"]) & varies]
    if not tables.is_work.any():
        # On a CPU a larger input is simply slower, so a later call with the same shape has to be quick.
        quickest_ns = pd.Series(tables.column("dur_ns")[calls]).groupby(shape).transform("min")
        new = np.intersect1d(new, calls[tables.column("dur_ns")[calls] > 3 * quickest_ns])
    work = inspection.under(new) & tables.is_host
    explains = (
        set(step[new]) == set(slow["step"]) and 2 * inspection.cost_of(work)[0] > slow["excess_ns"].sum()
    )
    return work if explains else None


def _rhythm_ns(inspection: Inspection, steps: pd.DataFrame) -> Ints:
    """Each step's wait for data if such waits are periodic, and so don't make it an outlier. Otherwise zeros.

    N DataLoader workers that are too slow finish their batches at about the same time, so every Nth step
    waits for all of them. A single wait among many steps is not periodic.
    """
    ledger = inspection.ledger.only(inspection.ledger.resource == Resource.DATA)
    waits_ns = sum_by(ledger.window, ledger.dur_ns, len(wall_windows(inspection.tables)))[steps.index]
    long_waits = np.count_nonzero(waits_ns > (_RATIO - 1) * steps["usual_ns"] / 2)
    is_rhythm = inspection.has(LOADER_WITH_WORKERS) and (long_waits > 1 or len(steps) <= _LONGEST_RHYTHM)
    return waits_ns if is_rhythm else 0 * waits_ns


def describe(
    say: Subject,
    step: int,
    slow_ns: int,
    usual_ns: int,
    others: int,
    usual_step: int,
    row: int,
    was_busy: bool,
    is_pause: bool,
    new_shape_steps: Sequence[int] = (),
    uses_cudnn: bool = False,
    period: int = 0,
    **difference: Any,
) -> Words:
    opening = "Without its waits for a core, step" if was_busy else "Step"
    what = f"{opening} {step} takes {format_ns(slow_ns)}, against a usual {format_ns(usual_ns)}"
    if period:
        what += f", and such a step comes every {period} steps"
    elif others:
        what += f", and {counted(others, 'other')} {'stands' if others == 1 else 'stand'} out too"
    if "difference_ns" in difference:
        # One op can add more than the whole difference, if others were quicker than usual.
        difference["difference_ns"] = min(difference["difference_ns"], slow_ns - usual_ns)
    problem = f"{what}. {say.difference(row, **difference)}"
    if is_pause:
        # A recording has its garbage collections as events of their own.
        collection = "a garbage collection, " * ("gc_frozen" not in say.tables.meta)
        problem += (
            f" That is a single one of its many calls, so {collection}another thread or the machine probably "
            "paused it."
        )
        return Words(problem, "Record more steps to see whether it recurs.", as_effect=f"{what}.")
    if not new_shape_steps:
        sides = ", ".join(f"trace.select(steps={one})" for one in (usual_step, step))
        return Words(problem, f"Compare it with a usual step: pv.diff({sides}).", as_effect=f"{what}.")
    planner = ", for which cuDNN builds a plan on the host" if uses_cudnn else ""
    problem += f" In {named_steps(new_shape_steps)} that op has its first use of a new shape{planner}."
    remedy = "Pad the inputs to a few sizes (buckets), and mask the padding."
    if uses_cudnn and say.tables.of_category(Category.ATTENTION)[row]:
        remedy += " Or avoid cuDNN's attention, with torch.backends.cuda.enable_cudnn_sdp(False)."
    return Words(problem, remedy, "Without new shapes", as_effect=f"{what}.")
