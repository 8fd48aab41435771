"""What every tab needs to know of a trace, and the Overview tab."""

import numpy as np
import pandas as pd

from profviz.analysis.fallbacks import fallback_rows, fallbacks_frame
from profviz.analysis.modules import NO_MODULE, modules_frame
from profviz.analysis.steps import steady_steps, steps_frame
from profviz.analysis.visible import PythonFrames, lane_names, visible_rows
from profviz.tables.arrays import Ints, mask_of
from profviz.tables.combine import narrow
from profviz.tables.model import Tables
from profviz.tables.notes import FAULTS, notes_frame
from profviz.tables.schema import PHASES, Kind, Phase
from profviz.views.palette import swatches
from profviz.views.queries import ops
from profviz.views.text import summary
from profviz.views.text.findings import findings_frame
from profviz.views.text.labels import distinct_module_labels
from profviz.views.wire import Answer, floats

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
    steps = tables.steps[tables.steps["step"].isin(steady_steps(tables))].sort_values("dur_ns")
    return int(steps["step"].iloc[(len(steps) - 1) // 2]) if len(steps) else None


def overview(tables: Tables) -> Answer:
    steps = steps_frame(tables)
    steps = steps[steps.index.isin(steady_steps(tables))]
    notes = notes_frame(tables.notes)
    on_device = bool(tables.is_work.any())
    return {
        "sentences": [one for one in summary.sentences(tables) if one != summary.caveat(tables)],
        "steps": [
            {
                "step": step,
                "durNs": row["dur_ns"],
                "phaseNs": [row[f"{phase}_ns"] for phase in PHASES],
                "markId": mark,
            }
            for (step, row), mark in zip(steps.iterrows(), _marks(tables, steps), strict=True)
        ],
        "modules": _top_modules(tables),
        "ops": ops.costliest(tables, device=False, top=_TOP),
        "kernels": ops.costliest(tables, device=True, top=_TOP) if on_device else None,
        "fallbacks": fallbacks_frame(tables, per_step=True).head(_TOP).to_dict("records"),
        "notes": [
            {"count": count, "message": message, "isFault": kind in FAULTS}
            for kind, count, message in notes.itertuples(index=False)
            if kind not in summary.CAVEAT_NOTES
        ],
    }


def preview(tables: Tables) -> tuple[Tables, list[str]]:
    """A typical step, or the start of a trace that has none, and sentences that say so."""
    if preview not in tables.memo:
        step = typical_step(tables)
        rows = np.arange(len(tables)) if step is None else np.flatnonzero(tables.column("step") == step)
        is_whole_step = step is not None and len(rows) <= LARGE_EVENTS
        part = narrow(tables, mask_of(rows if is_whole_step else rows[:_PREVIEW_EVENTS], len(tables)))
        what = f"step {step}" if is_whole_step else f"{len(part):,} of its events"
        first = f"The trace has {summary.headline(tables)}. What follows is of {what} alone."
        tables.memo[preview] = part, [first, *summary.sentences(part)[1:]]
    found: tuple[Tables, list[str]] = tables.memo[preview]
    return found


def first_look(tables: Tables) -> Answer:
    part, lines = preview(tables)
    return overview(part) | {"sentences": [lines[0], "The whole is being summed."]}


def findings(tables: Tables) -> Answer:
    rows = findings_frame(tables)[["message", "event_ids"]].itertuples(index=False)
    return {"findings": [{"message": message, "ids": np.array(ids, dtype=np.int32)} for message, ids in rows]}


def fallback_calls(tables: Tables, key: str) -> Ints:
    rows = fallback_rows(tables)[0]
    return rows[tables.where("key", lambda found: found.endswith(key))[rows]]


def _marks(tables: Tables, steps: pd.DataFrame) -> list[int]:
    marks = steps.reset_index().merge(tables.steps, on=["step", "worker"], how="left")
    return marks.drop_duplicates("step")["mark_id"].tolist()


def _top_modules(tables: Tables) -> Answer:
    """By their own time: with submodules counted, the root and its containers would fill the list."""
    modules = modules_frame(tables, per_step=True).drop(index=NO_MODULE, errors="ignore")
    on_device = bool(floats(modules["forward_device_ns"] + modules["backward_device_ns"]).max(initial=0) > 0)
    forward, backward = (
        floats(modules[f"self_{phase}{'_device' * on_device}_ns"]) for phase in ("forward", "backward")
    )
    top = np.argsort(-(forward + backward), kind="stable")[:_TOP]
    paths, labels = modules.index[top].tolist(), distinct_module_labels(modules.index, 2)
    return {
        "onDevice": on_device,
        "paths": paths,
        "labels": [labels[path] for path in paths],
        "forwardNs": forward[top],
        "backwardNs": backward[top],
    }
