"""The summary of a diff of traces."""

import numpy as np
import pandas as pd

from profviz.queries.compare.trace_diff import TraceDiff
from profviz.queries.compare.verdict import ALPHA, run_interval
from profviz.queries.modules.checkpointing import recomputed_ns
from profviz.queries.steps import NOT_SELECTED
from profviz.tables.schema import CATEGORIES
from profviz.tables.units import counted, format_ns, format_share
from profviz.time.fresh_memory import fresh_memory
from profviz.time.pauses import paused_share
from profviz.time.true_step import overhead
from profviz.time.without_startup import without_startup
from profviz.views.text.diff_causes import (
    MAX_CAUSES,
    MIN_OF_LARGEST,
    NOTABLE_SHARE,
    cause_sentences,
    fusing_sentence,
    rest_sentence,
    signed_ns,
    undecided_calls_sentence,
)
from profviz.views.text.diff_work import unrecorded_sentence, whole_graphs_sentence, work_sentences
from profviz.views.text.memory_summary import growth_sentences
from profviz.views.text.step_summary import BOUNDS


def diff_sentences(diff: TraceDiff) -> list[str]:
    """The sentences of a diff's summary. A sentence that does not apply is an empty string."""
    if diff.has_only_memory:
        return _peak(diff)
    totals, opening = diff.totals(), [_headline(diff), _cuts(diff), *work_sentences(diff)]
    if diff.devices_differ:
        return [*opening, _resources(diff), _across_devices(diff), *_peak(diff)]
    if graphs := whole_graphs_sentence(diff):
        return [*opening, graphs, _startup(diff)]
    is_partial, verdict = _is_partial(diff), totals["verdict"]["wall"]
    causes = cause_sentences(diff, is_partial)
    # What was not recorded matters only if nothing on record explains the change.
    is_explained = verdict == "same" or diff.differences or ((op := diff.main_op()) and op.differs)
    return [
        *opening,
        _selected(diff),
        *causes,
        _resources(diff),
        _categories(diff),
        "" if is_partial else undecided_calls_sentence(diff),
        _recomputing(diff),
        fusing_sentence(diff),
        "" if is_partial else rest_sentence(diff, verdict, bool(causes)),
        "" if is_explained else unrecorded_sentence(diff),
        *_peak(diff),
        _compiling(diff),
        _startup(diff),
        _overhead(diff),
        _pauses(diff),
        _lone_collections(diff),
    ]


def _headline(diff: TraceDiff) -> str:
    before, after = diff.run_totals("wall")
    old, new = before.mean(), after.mean()
    what = "A step" if any(run.has_steps for runs in diff.sides for run in runs) else "The run"
    first, second = ("", "") if diff.labels == ("before", "after") else (f" ({one})" for one in diff.labels)
    if old == new:
        return f"{what} takes {format_ns(old)} on both sides."
    way = "longer" if new > old else "shorter"
    change = f"{signed_ns(new - old)}, or {format_share(abs(new - old), old)} {way}"
    if interval := run_interval(before, after, ALPHA):
        runs = f"{len(before)} and {len(after)} runs"
        change += f" (95% interval from {runs}: {signed_ns(interval[0])} to {signed_ns(interval[1])})"
    return f"{what} went from {format_ns(old)}{first} to {format_ns(new)}{second}: {change}."


def _cuts(diff: TraceDiff) -> str:
    """A trace that was cut at both ends has kernels without a launch, and launches without a kernel."""
    runs = [run for runs in diff.sides for run in runs if not run.has_steps]
    is_cut = any(run.recorded.notes["unlaunched_work"] and run.recorded.notes["lost_kernel"] for run in runs)
    return (
        "This compares a stretch that was cut out of a longer run and has no steps, so the two sides may "
        "cover different parts of the work."
    ) * is_cut


def _left_out_ns(diff: TraceDiff) -> list[float]:
    return [float(np.mean([run.left_out_ns for run in runs])) for runs in diff.sides]


def _is_partial(diff: TraceDiff) -> bool:
    """Whether either trace was filtered, and the events filtered out take a notable share of its step."""
    wholes = (side.mean() for side in diff.run_totals("wall"))
    return any(ns > NOTABLE_SHARE * whole for ns, whole in zip(_left_out_ns(diff), wholes, strict=True))


def _selected(diff: TraceDiff) -> str:
    if not _is_partial(diff):
        return ""
    old, new = (
        format_ns(side.mean() - ns)
        for side, ns in zip(diff.run_totals("wall"), _left_out_ns(diff), strict=True)
    )
    return f"The selected events' part of that went from {old} to {new}. The rest is {NOT_SELECTED}."


def _resources(diff: TraceDiff) -> str:
    """How the change divides among device, communication, data and host, and what bounds each side."""
    old, new = (
        pd.concat([run.resources for run in runs], axis="columns").mean(axis="columns") for runs in diff.sides
    )
    moved = (new - old).abs().sort_values(ascending=False, kind="stable")
    moved = moved[moved >= NOTABLE_SHARE * min(old.sum(), new.sum())]
    was, now = (BOUNDS.get(bound or "") for bound in diff.bounds)
    bound = (
        f"Both are bound by {now}." if was == now else f"It was bound by {was}, and is now bound by {now}."
    )
    bound *= bool(was and now)
    if moved.drop("host", errors="ignore").empty:
        # It goes without saying that a run on a CPU is bound by the host.
        return bound if "kernel" in diff.groupings or was != now else ""
    parts = (f"{name} {format_ns(old[name])} to {format_ns(new[name])}" for name in moved.index)
    return f"By resource: {', '.join(parts)}. {bound}".strip()


def _categories(diff: TraceDiff) -> str:
    if not (change_ns := diff.device_change()):
        return ""
    # Wall time by category would include the host's time in ops.
    table = diff.table("category", "device").sort_values("delta", key=abs, ascending=False)
    table = table[table["key"].isin(CATEGORIES) & (table["delta"].abs() >= MIN_OF_LARGEST * abs(change_ns))]
    parts = [f"{row.key} {signed_ns(row.delta)}" for row in table.head(MAX_CAUSES).itertuples()]  # type: ignore[arg-type]
    return f"GPU time by category: {', '.join(parts)}." if parts else ""


def _across_devices(diff: TraceDiff) -> str:
    """The times by category, with no claim of significance: noise between two devices can't be measured."""
    # Wall time by category includes the host's time in ops, which says nothing about a GPU.
    on_gpus = (
        all(run.tables.is_work.any() for runs in diff.sides for run in runs) and "device" in diff.metrics
    )
    table = diff.table("category", "device" if on_gpus else "wall")
    table = table[table["key"].isin(CATEGORIES)]
    table = table.loc[table[["before", "after"]].max(axis="columns").nlargest(MAX_CAUSES + 1).index]
    rows = zip(table["key"], table["before"], table["after"], strict=True)
    parts = [f"{name} {format_ns(old)} to {format_ns(new)}" for name, old, new in rows]
    lead = "GPU time by category" if on_gpus else "By category, since the devices differ"
    return f"{lead}: {', '.join(parts)}." if parts else ""


def _recomputing(diff: TraceDiff) -> str:
    old, new = (
        float(np.mean([recomputed_ns(run.tables, run.window >= 0) / run.step_count for run in runs]))
        for runs in diff.sides
    )
    # Checkpoint recomputation is found from module calls, so a trace without them would seem to have none.
    if bool(old) == bool(new) or "module" not in diff.groupings:
        return ""
    subject = "Backward now recomputes" if new else "Backward no longer recomputes"
    return f"{subject} checkpoints, which {'takes' if new else 'took'} {format_ns(old or new)} of it."


def _peak(diff: TraceDiff) -> list[str]:
    before, after = ([run.recorded for run in runs] for runs in diff.sides)
    return growth_sentences(before, after) if "bytes" in diff.metrics else []


def _compiling(diff: TraceDiff) -> str:
    old, new = (float(np.mean([run.compile_ns for run in runs])) for runs in diff.sides)
    if not old and not new:
        return ""
    dropped = sum(run.compiling_steps for runs in diff.sides for run in runs)
    also = (
        f", and so {'is' if dropped == 1 else 'are'} the {counted(dropped, 'step')} that compiled"
        if dropped
        else ""
    )
    return f"Compiling went from {format_ns(old)} to {format_ns(new)}. It is left out above{also}."


def _startup(diff: TraceDiff) -> str:
    amounts = [float(np.mean([run.startup_ns for run in runs])) for runs in diff.sides]
    if not any(amounts):
        return ""
    old, new = (format_ns(ns) if ns else "none" for ns in amounts)
    is_estimate = any(
        without_startup(run.recorded) is not run.recorded for runs in diff.sides for run in runs
    )
    rest = " Where nothing was recorded warm, the rest is an estimate." * is_estimate
    return f"Start-up is left out above: {old} before and {new} after.{rest}"


def _overhead(diff: TraceDiff) -> str:
    amounts = [
        np.mean(
            [run.overhead_ns + fresh_memory(run.recorded)["system_ns"].sum() / run.step_count for run in runs]
        )
        for runs in diff.sides
    ]
    old, new = (format_ns(ns) if ns else "none" for ns in amounts)
    is_shared = any(
        abs(run.overhead_ns - overhead(run.recorded).ns) > NOTABLE_SHARE * run.wall_by_step.mean()
        for runs in diff.sides
        for run in runs
    )
    shared = (
        " Both sides get the same cost for each event, so a step here differs from its summary's." * is_shared
    )
    return f"The profiler's overhead is left out above: {old} before and {new} after.{shared}" * any(amounts)


def _pauses(diff: TraceDiff) -> str:
    shares = [float(np.mean([paused_share(run.recorded) for run in runs])) for runs in diff.sides]
    old, new = (format_share(share, 1) if share else "none" for share in shares)
    fate = (
        "That is left out above."
        if diff.sides[0][0].cuts_pauses
        else "That is counted above, since the program's own threads or workers may be the cause."
    )
    return f"The loop waited for a core for {old} of its time before and {new} after. {fate}" * any(shares)


def _lone_collections(diff: TraceDiff) -> str:
    pauses = [
        f"{format_ns(run.recorded.column('dur_ns')[run.lone_collection])} {side}"
        for side, runs in zip(("before", "after"), diff.sides, strict=True)
        for run in runs
        if run.lone_collection >= 0
    ]
    return (
        f"A single garbage collection ({', '.join(pauses)}) is left out above, since one does not tell how "
        "often they come. To include them, record more steps."
    ) * bool(pauses)
