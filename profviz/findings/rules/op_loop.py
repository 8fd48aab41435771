"""A loop in the user's code runs small ops very many times, where one call on a larger tensor may do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profviz.arrays.forest import closest, nearest_above
from profviz.arrays.indexing import mask_of
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.memory.places import is_outermost_op
from profviz.tables.schema import Kind, Phase, Stage
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX
from profviz.tables.vocabulary.loop import OPTIMIZER_STEP
from profviz.tables.vocabulary.ops import SPLITTING_OR_JOINING

LEAST_SHARE = 0.3
EXPLAINED_BY = ("unbatched_calls", "launch_bound", "blocking_sync")
# A line must run an op this often in a step, and this often within one call of a module. Otherwise it only
# belongs to a layer that is called often, as in a deep or a recurrent model.
_LEAST_CALLS, _LEAST_IN_MODULE = 100, 32
_LEAST_PASSES = 16
# A call that takes longer than this spends its time on the arithmetic, which batching does not remove.
_SMALL_NS = 50_000


def find(inspection: Inspection) -> Iterator[Finding]:
    yield from list(_loops_of_passes(inspection)) or _loops_of_ops(inspection)


def _loops_of_passes(inspection: Inspection) -> Iterator[Finding]:
    """The model runs forward and backward many times for one update, as for micro-batches or MAML's tasks."""
    tables, is_module = inspection.tables, inspection.tables.column("is_module")
    if tables.is_work.any() or not inspection.has(WRAPPER_PREFIX):
        return
    is_call = is_module & inspection.counted & (tables.column("phase") == Phase.FORWARD)
    calls = np.flatnonzero(is_call & (nearest_above(tables.caller, is_module) < 0))
    nodes = np.flatnonzero(tables.named(WRAPPER_PREFIX) & inspection.counted)
    passes = len(np.unique(np.searchsorted(calls, nodes)))
    updates = int((tables.named(OPTIMIZER_STEP) & inspection.counted).sum())
    if passes < _LEAST_PASSES * max(inspection.steps, updates):
        return
    members = inspection.under(np.append(calls, nodes))
    cost_ns, costly = inspection.cost_of(members | inspection.loops_over(members))
    is_large = members & tables.of_kind(Kind.OP) & (tables.column("self_ns") >= _SMALL_NS)
    if 2 * inspection.cost_of(is_large)[0] < cost_ns:
        yield Finding(cost_ns, costly, figures={"calls": passes / inspection.steps})


def _loops_of_ops(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    is_own = inspection.counted & (tables.column("source") >= 0)
    is_own &= np.isin(tables.column("phase"), (Phase.FORWARD, Phase.OTHER))
    is_own &= tables.column("stage") != Stage.DECODE
    if np.count_nonzero(is_own) < _LEAST_CALLS * inspection.steps:
        return
    if len(rows := np.flatnonzero(is_own & is_outermost_op(tables))) == 0:
        return
    calls = pd.DataFrame({name: tables.column(name)[rows] for name in ("source", "line", "key", "dur_ns")})
    calls["module_call"] = closest(tables.caller, tables.column("is_module"), rows)
    alike = calls.groupby(["source", "line", "key"])
    count = alike["dur_ns"].transform("size")
    is_looped = (count >= _LEAST_CALLS * inspection.steps) & (alike["dur_ns"].transform("median") < _SMALL_NS)
    is_looped &= count >= _LEAST_IN_MODULE * alike["module_call"].transform("nunique")
    # Taking slices is part of such a loop, but alone it only feeds a layer, such as a recurrent one.
    computes = is_looped & ~tables.named(SPLITTING_OR_JOINING)[rows]
    if not computes.any():
        return
    is_looped &= computes.groupby([calls["source"], calls["line"]]).transform("any")
    members = inspection.with_backward(mask_of(rows[is_looped], len(tables)))
    cost_ns, costly = inspection.cost_of(members | inspection.loops_over(members))
    lead = alike["dur_ns"].transform("sum").where(computes).argmax()
    # The trace does not show whether the rounds depend on each other, so no saving is predicted.
    figures = {"calls": count.iloc[lead] / inspection.steps}
    yield Finding(cost_ns, costly, figures=figures, facts={"op": rows[lead]})


def describe(say: Subject, calls: float, op: int | None = None) -> Words:
    if op is None:
        return Words(
            f"The model runs forward and backward {say.count(calls, 'time')}{say.each}, mostly in ops of "
            f"under {_SMALL_NS // 1000} µs. That takes {say.its_cost}.",
            "If the passes don't depend on each other, do them all at once: as one batch if their gradients "
            "are only added up, or else with torch.vmap over torch.func.grad.",
        )
    return Words(
        f"A Python loop makes {say.count(calls, 'small call')}{say.each} of {say.placed(op)}. "
        f"With its other ops, the loop takes {say.its_cost}.",
        "If its rounds don't depend on each other, do them all at once, by broadcasting or with torch.vmap.",
    )
