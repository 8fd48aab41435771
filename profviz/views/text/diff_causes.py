"""A diff's sentences on where the time changed: the rows with a verdict, and then the rest."""

import re
from typing import Any

import numpy as np

from profviz.queries.compare.comparison import is_significant
from profviz.queries.compare.trace_diff import MainOp, TraceDiff
from profviz.queries.steps import BETWEEN_OPS, NOT_SELECTED
from profviz.tables.module_tree import NO_MODULE, in_graph
from profviz.tables.naming.labels import short_label
from profviz.tables.units import format_ns, format_share
from profviz.tables.vocabulary.compiler import COMPILED_GRAPH
from profviz.views.text.amounts import format_amount, module_texts
from profviz.views.text.diff_work import OTHER_INPUTS

MAX_CAUSES = 3
# The summary names a module, phase or op only if its time changed by at least 10% of the largest such change,
# and by 5% of the whole step's change.
MIN_OF_LARGEST, _MIN_OF_TOTAL = 0.1, 0.05
# A change in the number of calls by less than this share is not mentioned.
_FEW_CALLS = 0.05
# A change by this share of a step is worth mentioning.
NOTABLE_SHARE = 0.05
_PHASE_WORDS = {"data": "data loading", "optimizer": "the optimizer", "other": "work in no phase"}
_DIFFERS = {name: f"gets {words}" for name, words in OTHER_INPUTS.items()} | {"kernels": "runs other kernels"}


def signed_ns(ns: float) -> str:
    return format_amount(ns, "wall", signed=True)


def _one_is_compiled(diff: TraceDiff) -> bool:
    """Whether only one of before and after is compiled. Ops are then fused, so compare only modules."""
    is_seen = {any(in_graph(run.tables).any() for run in runs) for runs in diff.sides}
    return len(is_seen) > 1 and "module" in diff.groupings


def fusing_sentence(diff: TraceDiff) -> str:
    fuses = any(run.tables.texts("fused") for runs in diff.sides for run in runs)
    if not (fuses and _one_is_compiled(diff)):
        return ""
    return (
        "A kernel that fuses several layers counts for the module around them, which may seem slower for it."
    )


def cause_sentences(diff: TraceDiff, is_partial: bool) -> list[str]:
    """A sentence for each of the largest changes: by module, phase or op, whichever explains the most."""
    whole = float(np.diff([side.mean() for side in diff.run_totals("wall")])[0])
    options = []
    modules = "module_group" if "module_group" in diff.groupings else "module"
    # Compiling changes every layer a little, so weight phases down or they would always outrank layers.
    phase_weight = 0.2 if _one_is_compiled(diff) else 0.8
    for by, preference in ((modules, 1.0), ("phase", phase_weight), ("op", 0.7)):
        # In a filtered trace, a phase's time includes the events filtered out, so don't blame a phase.
        is_misleading = is_partial if by == "phase" else by == "op" and _one_is_compiled(diff)
        if by in diff.groupings and not is_misleading:
            table = diff.table(by, "wall")
            table = table[table.iloc[:, 0] != NOT_SELECTED]
            decided = table[is_significant(table)].head(MAX_CAUSES)
            least = max(MIN_OF_LARGEST * decided["delta"].abs().max(), _MIN_OF_TOTAL * abs(whole))
            decided = decided[decided["delta"].abs() >= least]
            options.append((preference * decided["delta"].abs().sum(), by, decided))
    _, by, decided = max(options, key=lambda option: option[0])
    return [_cause(diff, by, row, whole) for row in decided.itertuples()]


def _cause(diff: TraceDiff, by: str, row: Any, whole: float) -> str:
    if by == "op":
        swapped = isinstance(row.before_names, str) and isinstance(row.after_names, str)
        swapped = swapped and row.before_names != row.after_names
        subject = f"{row.after_names} (it was {row.before_names})" if swapped else short_label(row.key)
        subject = "The time between ops" if row.key == BETWEEN_OPS else subject
    elif by.startswith("module") and getattr(row, by) != NO_MODULE:
        subject = f"The {row.phase} of {module_texts(diff, diff.table(by, 'wall'), by, 3)[row.Index]}"
    else:
        phase = row.key if by == "phase" else row.phase
        outside = " outside modules" if by != "phase" and phase not in _PHASE_WORDS else ""
        subject = (_PHASE_WORDS.get(phase, phase) + outside).capitalize()
    size = format_ns(abs(row.delta))
    effects = {"added": f"is new and takes {size}", "removed": f"is gone, which saves {size}"}
    # What one side no longer calls may still run, inside a CUDA graph.
    graphs_on = next((one.after for one in diff.differences if one.kind == "cuda_graphs"), None)
    if graphs_on:
        effects["removed"] = f"is no longer called from the host, which saves {size}"
    elif graphs_on is not None:
        effects["added"] = f"is now called from the host, which takes {size}"
    effect = effects.get(row.verdict, f"is {size} {row.verdict}")
    if 0 < row.delta / (whole or np.inf) <= 3:
        effect += f", {format_share(abs(row.delta), abs(whole))} of the change"
    if row.verdict in ("added", "removed"):
        return f"{subject} {effect}."
    op = None if by == "op" else diff.main_op(by, row.Index)
    op = None if op and re.match(COMPILED_GRAPH, op.name) else op
    # Other inputs to the main op explain more than a few extra calls around it do. And if the main op's
    # inputs are unchanged, then other inputs elsewhere in the row explain nothing.
    is_moot = op and op.name != BETWEEN_OPS and (op.differs in _DIFFERS or row.differs in _DIFFERS)
    reason = "" if is_moot or (op and op.function) else _reason(row)
    place = f"Most of the difference is {_place(op)}." if op else ""
    return " ".join(filter(None, [f"{subject} {effect}.", reason, place]))


def _reason(row: Any) -> str:
    """What is known about a row's work, as far as it bears on the change of its time."""
    pace = "more slowly" if row.delta > 0 else "faster"
    if row.work == "same" and row.before_calls:
        return f"It makes the same calls {pace}, on inputs of the same shapes, dtypes and strides."
    if row.work == "unknown" and row.before_calls == row.after_calls > 0:
        return f"It makes as many calls, but {pace}."
    if row.differs in _DIFFERS:
        return f"It {_DIFFERS[row.differs]}."
    return f"It {calls}." if (calls := _call_change(row)) else ""


def _call_change(row: Any) -> str:
    """Empty unless the number of calls changed notably, and in the same direction as the time."""
    old, new = row.before_calls, row.after_calls
    if row.work != ("more" if row.delta > 0 else "less") or abs(new - old) < _FEW_CALLS * old:
        return ""
    return f"makes {'more' if new > old else 'fewer'} calls: {old:,.0f} became {new:,.0f}"


def _place(op: MainOp) -> str:
    if op.name == BETWEEN_OPS:
        return f"in plain Python, in {op.function}" if op.function else "between ops"
    return f"in {short_label(op.name)}" + (
        f", which {_DIFFERS[op.differs]}" if op.differs in _DIFFERS else ""
    )


def undecided_calls_sentence(diff: TraceDiff) -> str:
    """Name a phase whose call count changed, which is certain even if its time change may be noise."""
    phases = diff.table("phase", "wall")
    is_notable = phases["delta"].abs() >= NOTABLE_SHARE * phases["before"].sum()
    for row in phases[is_notable & (phases["verdict"] == "unclear")].itertuples():
        if calls := _call_change(row):
            phase, delta = str(row.key), phases["delta"][row.Index]
            return f"In all, {_PHASE_WORDS.get(phase, phase)} {calls}, at {signed_ns(delta)}."
    return ""


def rest_sentence(diff: TraceDiff, verdict: str, has_causes: bool) -> str:
    """Describe the change that no verdict accounts for, and how to settle an unclear overall result."""
    if verdict == "same":
        return "" if has_causes else "No module or op changed by more than the noise."
    parts = []
    if ratio := diff.even_change(NOTABLE_SHARE):
        way = f"{'slower' if ratio > 1 else 'faster'} alike, by about {format_share(abs(ratio - 1), 1)}"
        load = ""
        if diff.may_be_load(NOTABLE_SHARE) and (has_causes or verdict == "unclear"):
            load = (
                ". No run waited for a core, but a core's speed varies with its clock and its neighbours"
                if diff.had_own_core
                else ", as on a machine under other load"
            )
        parts.append(f"Most {'other ' if has_causes else ''}ops are {way}{load}.")
    elif has_causes and verdict == "unclear" and (op := diff.main_op()) and op.is_unsteady:
        parts.append(f"A change of {signed_ns(op.delta)} {_place(op)} varies widely from step to step.")
    elif not has_causes and (op := diff.main_op()):
        steps = ", and varies widely from step to step" if op.is_unsteady else ""
        parts.append(f"Most of the change ({signed_ns(op.delta)}) is {_place(op)}{steps}.")
    elif not has_causes and diff.is_unsteady():
        parts.append("Most of the change is in calls whose time varies widely from step to step.")
    elif not has_causes:
        parts.append("No single op accounts for most of the change.")
    if verdict == "unclear":
        is_few = min(map(len, diff.sides)) < 3
        runs = "three or more runs a side" if is_few else "more runs"
        parts.append(
            f"These runs can't tell how much of the change is noise. To find out, record {runs}, "
            f"in turn and on a quiet machine{', and pass them as lists' if is_few else ''}."
        )
    elif not has_causes and not diff.differences:
        suspects = (
            "diff.table('category'), the inputs and the GPUs"
            if diff.device_change()
            else "the machines and diff.settings()"
        )
        parts.append(f"Compare {suspects}.")
    return " ".join(parts)
