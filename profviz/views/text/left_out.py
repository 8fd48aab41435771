"""The summary's sentences on what the mean step leaves out: start-up, and the edges of the recording."""

from profviz.queries.event_labels import event_label
from profviz.queries.outside_steps import outside_steps
from profviz.queries.startup_parts import startup_parts
from profviz.queries.steps import step_time_frame
from profviz.queries.wording import named_steps
from profviz.tables.model import Tables
from profviz.tables.units import format_ns, format_share
from profviz.tables.vocabulary.runtime import BEGIN_CAPTURE
from profviz.time.baseline import plain_steps
from profviz.time.mean_step import mean_step_events
from profviz.time.pauses import paused_share
from profviz.time.startup import Cause
from profviz.time.steady import steadiness
from profviz.time.step_order import unrecorded_waits
from profviz.time.step_stages import main_stage
from profviz.time.true_step import is_corrected, is_unexplained, overhead

# Work outside the steps gets a sentence if it takes this share of the time of all steps.
_NOTABLE_OUTSIDE = 0.25
_LEAST_HISTORY, _LEAST_BASELINE, _UNLIKE_RATIO = 20, 5, 1.2


def left_out_sentences(tables: Tables) -> list[str]:
    steps = steadiness(tables)
    steps = steps[steps["stage"] == main_stage(tables)].sort_index()
    cold = steps[steps["startup_ns"] > 0]
    startup, found = format_ns(cold["startup_ns"].sum()), []
    parts = startup_parts(tables).query("step in @cold.index")
    compiles = 2 * parts["ns"][parts["cause"] == Cause.COMPILING].sum() > parts["ns"].sum()
    what = "start-up, mostly compiling" if compiles else "start-up"
    if cold["counts"].any():
        whole = "the run" if tables.steps.empty else named_steps(cold.index.tolist())
        recorded = format_ns(cold["dur_ns"].sum())
        part = "nearly all" if startup == recorded else startup
        found.append(
            f"That is an estimate, since nothing was recorded warm: {part} of the {recorded} of {whole} is "
            f"{what}, and is taken out. The rest may hold start-up that the trace does not show."
        )
    elif len(cold):
        found.append(f"That leaves out {named_steps(cold.index.tolist())}, for {startup} of {what}.")
    if ns := _before_the_loop_ns(tables):
        found.append(
            f"The set-up and warm-up before the first step, {format_ns(ns)}, are left out as start-up."
        )
    if (tables.named(BEGIN_CAPTURE) & mean_step_events(tables)).any():
        found.append(
            "This is the capture of a CUDA graph, in which kernels are only noted and don't run. "
            "For their times, profile a replay and use pv.load(replay, capture=this_trace)."
        )
    edges = steps.index[
        ~steps["counts"] & (steps["is_typical"] | steps["is_partial"]) & (steps["startup_ns"] == 0)
    ]
    if len(edges):
        on_edge = steps.loc[edges, ["is_first", "is_last", "is_partial"]].any(axis=None)
        why = (
            "because the edge of the recording would skew the mean"
            if on_edge
            else "to count whole periods of the loop"
        )
        verb = "is" if len(edges) == 1 else "are"
        found.append(
            f"{named_steps(edges.tolist()).capitalize()} {verb} left out{' too' * bool(found)}, {why}."
        )
    return [" ".join(found)]


def _before_the_loop_ns(tables: Tables) -> int:
    """The start-up outside the steps, if a labelled warm-up is part of it."""
    outside = startup_parts(tables).query("step < 0")
    return int(outside["ns"].sum()) if (outside["cause"] == Cause.WARM_UP).any() else 0


def earlier_work(tables: Tables) -> str:
    if _before_the_loop_ns(tables):
        return ""
    if ns := tables.column("dur_ns")[tables.column("is_earlier")].sum():
        return f"{format_ns(ns)} of device work was queued before the first step, and is left out."
    if len(waits := unrecorded_waits(tables)):
        return (
            f"The first kernels start only after {format_ns(waits['dur_ns'].max())}, as in a trace "
            "that was cut from a longer one. That time is taken for earlier work that was not recorded, "
            "and is left out."
        )
    return ""


def outside_the_steps(tables: Tables) -> str:
    ns, row = outside_steps(tables)
    if ns <= _NOTABLE_OUTSIDE * steadiness(tables)["dur_ns"].sum():
        return ""
    most = f", most of it in {event_label(tables, row)}" if row >= 0 else ""
    return f"Another {format_ns(ns)} of work is outside the steps{most}: see trace.select(steps=-1)."


def profiler_overhead(tables: Tables) -> str:
    if not is_corrected(tables):
        return ""
    cost, recorded = overhead(tables), format_ns(step_time_frame(tables)["wall_ns"].iloc[0])
    if cost.is_measured:
        how = "as timed in the steps that ran without it"
    else:
        how = "by a calibration on this machine" if cost.is_calibrated else "by a rough estimate of its cost"
    doubt = " Recording alone does not cost that much, so record again before you trust the shares."
    return (
        f"These figures are without the profiler, {how}. As recorded, it takes {recorded}."
        f"{doubt * is_unexplained(tables)}"
    )


def rest_of_the_run(tables: Tables) -> str:
    """Say so if the many steps that were only timed are unlike the few that were recorded."""
    plain = plain_steps(tables)
    # A baseline that is too unlike the recording is not used for the overhead, so it has to be told here.
    if (
        len(plain) < (_LEAST_HISTORY if overhead(tables).is_measured else _LEAST_BASELINE)
        or tables.is_selection
        or plain["stage"].nunique() > 1
        or step_time_frame(tables).empty
    ):
        return ""
    mean_ns = plain["wall_ns"].mean()
    if 1 / _UNLIKE_RATIO < mean_ns / max(1, step_time_frame(tables)["unprofiled_ns"].iloc[0]) < _UNLIKE_RATIO:
        return ""
    steps = f"The {len(plain):,} steps that were only timed"
    return f"{steps} take {format_ns(mean_ns)} on average: see trace.plot.history()."


def busy_machine(tables: Tables) -> str:
    if not paused_share(tables):
        return ""
    share = format_share(paused_share(tables), 1)
    return (
        f"The machine was busy: the loop waited for a core for {share} of the time, which is in the figures. "
        "Look for other processes, or too many threads or workers."
    )
