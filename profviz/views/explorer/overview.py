"""What every tab needs to know of a trace, and the Overview tab."""

import numpy as np

from profviz.analysis.fallbacks import fallback_rows, fallbacks_frame
from profviz.analysis.steps import steady_steps
from profviz.analysis.visible import PythonFrames, lane_names, visible_rows
from profviz.analysis.wall.costs import module_costs
from profviz.analysis.wall.ledger import wall_windows
from profviz.analysis.wall.step_frames import step_table
from profviz.tables.arrays import Ints, mask_of
from profviz.tables.combine import narrow
from profviz.tables.model import Tables, remembered
from profviz.tables.notes import FAULTS, notes_frame
from profviz.tables.schema import Kind, Phase
from profviz.views.explorer import ops
from profviz.views.explorer.wire import Answer, floats
from profviz.views.palette import swatches
from profviz.views.text import summary
from profviz.views.text.findings import worded_findings
from profviz.views.text.labels import distinct_module_labels

_TOP = 8
LARGE_EVENTS = 200_000
"""Above this, the overview starts with a part of the trace."""
_PREVIEW_EVENTS = 50_000


def info(tables: Tables) -> Answer:
    names = lane_names(tables)
    with_ops = np.bincount(tables.lane[tables.of_kind(Kind.OP)], minlength=len(names))
    host_lanes = sorted(np.unique(tables.lane[tables.is_nested]).tolist(), key=lambda lane: -with_ops[lane])
    one_process = len({names[lane][0] for lane in host_lanes}) == 1
    steps = tables.steps.assign(end_ns=tables.steps["start_ns"] + tables.steps["dur_ns"])
    steps = steps.groupby("step").agg({"start_ns": "min", "end_ns": "max"}).sort_values("start_ns")
    return {
        "extents": extents(tables),
        "steps": [{"step": step, "startNs": start, "endNs": end} for step, start, end in steps.itertuples()],
        "typicalStep": typical_step(tables),
        "threads": [{"lane": lane, "name": " · ".join(names[lane][one_process:])} for lane in host_lanes],
        "hasPython": tables.of_kind(Kind.PYTHON).any(),
        "hasDevice": tables.is_work.any(),
        "hasMemory": len(tables.memory) > 0,
        "isCut": False,
        "isLarge": len(tables) > LARGE_EVENTS,
        "hasModules": bool(tables.texts("module")),
        "hasCauses": (tables.is_host & (tables.cause >= 0)).any(),
        "hasPhases": (tables.column("phase") != Phase.OTHER).any(),
        "caveat": summary.caveat(tables),
        "needsStacks": summary.NEEDS_STACKS,
        **swatches(),
    }


def extents(tables: Tables) -> Answer:
    """Hidden frames don't count: a helper thread's can outlast the work many times over."""

    def extent(python: PythonFrames) -> list[int]:
        shown = visible_rows(tables, python)
        last_ns = tables.end_ns.max(initial=0, where=shown)
        return [tables.column("start_ns").min(initial=last_ns, where=shown), last_ns]

    return {"all": extent("all"), "user": extent("user"), "none": extent("none")}


def typical_step(tables: Tables) -> int | None:
    """The step of median length: the first is often a warm-up."""
    steps = tables.steps[tables.steps["step"].isin(steady_steps(tables))].sort_values("wall_ns")
    return int(steps["step"].iloc[(len(steps) - 1) // 2]) if len(steps) else None


def overview(tables: Tables) -> Answer:
    notes, windows = notes_frame(tables.notes), wall_windows(tables)
    steps = windows[windows["counted"] & (windows["step"] >= 0)].sort_values("step")
    by_phase, by_resource = (
        step_table(tables, by).loc[steps["step"]].to_numpy() for by in ("phase", "resource")
    )
    return {
        "sentences": [one for one in summary.sentences(tables) if one != summary.caveat(tables)],
        "steps": [
            {
                "step": step,
                "wallNs": ns,
                "phaseNs": phases.tolist(),
                "resourceNs": resources.tolist(),
                "markId": mark,
            }
            for step, ns, mark, phases, resources in zip(
                steps["step"], steps["dur_ns"], steps["mark_id"], by_phase, by_resource, strict=True
            )
        ],
        "modules": _top_modules(tables),
        "ops": ops.costliest_calls(tables, _TOP),
        "kernels": ops.costliest_work(tables, _TOP) if tables.is_work.any() else None,
        "fallbacks": fallbacks_frame(tables, per_step=True).head(_TOP).to_dict("records"),
        "notes": [
            {"count": count, "message": message, "isFault": kind in FAULTS}
            for kind, count, message in notes.itertuples(index=False)
            if kind not in summary.CAVEAT_NOTES
        ],
    }


@remembered
def preview(tables: Tables) -> tuple[Tables, list[str]]:
    """A typical step, or the start of a trace that has none, and sentences that say so."""
    step = typical_step(tables)
    rows = np.arange(len(tables)) if step is None else np.flatnonzero(tables.column("step") == step)
    is_whole_step = step is not None and len(rows) <= LARGE_EVENTS
    part = narrow(tables, mask_of(rows if is_whole_step else rows[:_PREVIEW_EVENTS], len(tables)))
    what = f"step {step}" if is_whole_step else f"{len(part):,} of its events"
    first = f"The trace has {summary.headline(tables)}. What follows is of {what} alone."
    # A part of a step can't say what the step is bound by, since the rest of its GPU's work is missing.
    return part, [first, *(summary.story(part) if is_whole_step or step is None else [])]


def first_look(tables: Tables) -> Answer:
    part, lines = preview(tables)
    is_cut = len(part) < np.count_nonzero(np.isin(tables.column("step"), part.steps["step"]))
    return (
        overview(part)
        | {"sentences": [lines[0], "The whole is being summed."]}
        | ({"steps": []} if is_cut else {})
    )


def findings(tables: Tables) -> Answer:
    found = worded_findings(tables)
    return {
        "findings": [
            {"what": one.what, "remedy": one.remedy, "ids": one.ids.astype(np.int32)} for one in found
        ]
    }


def fallback_calls(tables: Tables, key: str) -> Ints:
    rows = fallback_rows(tables)[0]
    return rows[tables.where("key", lambda found: found.endswith(key))[rows]]


def _top_modules(tables: Tables) -> Answer:
    """By their own time: with submodules counted, the root and its containers would fill the list."""
    costs, on_device = module_costs(tables)
    top, labels = costs.head(_TOP), distinct_module_labels(tables.texts("module"), 2)
    return {
        "onDevice": on_device,
        "paths": top.index.tolist(),
        "labels": [labels[path] for path in top.index],
        "forwardNs": floats(top["forward"]),
        "backwardNs": floats(top["backward"]),
    }
