"""The `info` table: the general facts about a trace that every tab needs."""

import numpy as np

from profviz.queries.flame_graphs import usual_metric
from profviz.tables.lanes import is_one_process, lane_names
from profviz.tables.model import Tables
from profviz.tables.schema import STAGES, Kind, Phase
from profviz.tables.visible_frames import PythonFrames, visible_rows
from profviz.time.mean_step import steady_steps
from profviz.time.step_stages import main_steps
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace.split_trace import ONLY, SplitTrace
from profviz.views.palette import swatches
from profviz.views.text import summary

LARGE_EVENTS = 200_000
"""Above this many events, the static picture and the Overview tab's quick preview cover only one step."""
_MANY_STEPS = 9


def info(trace: SplitTrace) -> Table:
    tables = trace.tables
    names = lane_names(tables)
    with_ops = np.bincount(tables.lane[tables.of_kind(Kind.OP)], minlength=len(names))
    host_lanes = np.flatnonzero(np.bincount(tables.lane[tables.is_nested], minlength=len(names))).tolist()
    host_lanes.sort(key=lambda lane: -with_ops[lane])
    one_process = is_one_process(tables)
    steps = tables.steps.assign(
        end_ns=tables.steps["start_ns"] + tables.steps["dur_ns"],
        done_ns=tables.steps["wall_start_ns"] + tables.steps["wall_ns"],
    )
    steps = (
        steps.groupby("step")
        .agg({"start_ns": "min", "end_ns": "max", "done_ns": "max", "wall_ns": "max", "stage": "max"})
        .sort_values("start_ns")
    )
    # Label steps with their stage, such as prefill or decode, only if the trace has several stages.
    names_stages = steps["stage"][steps["stage"] >= 0].nunique() > 1
    steps["stage"] = [STAGES[code] if names_stages and code >= 0 else "" for code in steps["stage"]]
    typical, shown = typical_step(tables), tables
    if trace.is_cut and trace.is_page:
        part = trace.part(ONLY)
        shown, steps = part.tables, steps[steps.index.isin(part.steps)]
        typical = typical if typical in part.steps else next(iter(part.steps), None)
    return {
        "extents": _extents(shown),
        "steps": [
            dict(zip(("step", "startNs", "endNs", "doneNs", "wallNs", "stage"), row, strict=True))
            for row in steps.itertuples()
        ],
        "typicalStep": typical,
        "threads": [{"lane": lane, "name": " · ".join(names[lane][one_process:])} for lane in host_lanes],
        "hasEvents": not tables.has_only_memory,
        "hasPython": has_python(tables),
        "hasDevice": tables.is_work.any(),
        "hasCode": len(tables.code) > 0,
        "hasLinks": len(tables.links) > 0,
        "hasMemory": len(tables.memory) > 0,
        "hasModules": bool(tables.texts("module")),
        "hasRepeats": len(tables.texts("module_group")) < len(tables.texts("module")),
        "hasCauses": has_causes(tables),
        "colourBy": _colour_by(tables),
        "flameMetric": usual_metric(tables),
        "hasPreview": len(tables) > LARGE_EVENTS and not trace.is_page,
        "isPage": trace.is_page,
        "isCut": trace.is_cut,
        "firstPart": trace.first_part(typical),
        "blocks": trace.blocks(),
        "caveat": " ".join(filter(None, (summary.caveat(tables), _size_caveat(trace)))) or None,
        "needsStacks": summary.NEEDS_STACKS,
        **swatches(),
    }


def has_python(tables: Tables) -> bool:
    return bool(tables.of_kind(Kind.PYTHON).any())


def has_causes(tables: Tables) -> bool:
    return bool((tables.is_host & (tables.cause >= 0)).any())


def python_choices(trace: SplitTrace) -> list[PythonFrames]:
    """Which Python-frame filters to send tables for in advance. A large trace fetches others on demand."""
    return ["user", "all", "none"] if has_python(trace.tables) and not trace.fetches else ["user"]


def typical_step(tables: Tables) -> int | None:
    """The steady-state step of median length. We avoid the first step, which is often a warm-up."""
    # Finding the steady steps of a large trace takes seconds, and the median of many is steady anyway.
    is_long = len(tables) > LARGE_EVENTS and len(main_steps(tables)) >= _MANY_STEPS
    numbers = main_steps(tables) if is_long else steady_steps(tables)
    steps = tables.steps[tables.steps["step"].isin(numbers)].sort_values("wall_ns")
    return int(steps["step"].iloc[(len(steps) - 1) // 2]) if len(steps) else None


def _colour_by(tables: Tables) -> str:
    """The default colouring. An inference run has only one phase, so it is coloured by category instead."""
    has_category = tables.column("category") >= 0
    phases = np.count_nonzero(
        np.bincount(tables.column("phase")[has_category], minlength=len(Phase))[: Phase.OTHER]
    )
    if phases <= 1 and has_category.any():
        return "category"
    return "phase" if (tables.column("phase") != Phase.OTHER).any() else "kind"


def _size_caveat(trace: SplitTrace) -> str | None:
    if trace.fetches:
        return (
            f"With {len(trace.tables):,} events, the view holds totals and gets events from the kernel. "
            "A click or a timeline search selects among those that were last looked at."
        )
    if trace.is_cut:
        part = trace.part(ONLY)
        return (
            f"To keep this file small, the timeline, the links and selections hold {part.description}. "
            "The overview, the flame graph and the op table cover the whole trace."
        )
    return None


def _extents(tables: Tables) -> Table:
    """The time range of the visible events, for each choice of which Python frames are shown."""

    def extent(python: PythonFrames) -> list[int]:
        shown = visible_rows(tables, python)
        last_ns = tables.end_ns.max(initial=0, where=shown)
        return [tables.column("start_ns").min(initial=last_ns, where=shown), last_ns]

    return {"all": extent("all"), "user": extent("user"), "none": extent("none")}
