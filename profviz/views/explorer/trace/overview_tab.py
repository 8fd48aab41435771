"""The data of the Overview tab: headline figures, time shares, the costliest ops and modules, findings."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import mask_of, take
from profviz.findings.headroom import usual_headroom
from profviz.findings.inspection import costliest_first
from profviz.findings.listing import listed_findings
from profviz.queries.history import history_curve, recorded_windows
from profviz.queries.memory.blocks import main_memory
from profviz.queries.steps import mean_resources, step_table, wall_frame
from profviz.queries.throughput import steady_steps_in, throughput
from profviz.queries.wording import StepWording
from profviz.tables.filter_and_merge import narrow
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.notes import FAULTS, notes_frame
from profviz.tables.schema import CATEGORIES, PHASES, RESOURCES, STAGES, Kind, Resource, Stage
from profviz.tables.units import format_bytes, format_ns, format_rate, format_share
from profviz.tables.vocabulary.loop import STEP_MARK
from profviz.time.ledger import wall_windows
from profviz.time.mean_step import mean_ledger, mean_step_events, step_count
from profviz.time.pauses import paused_share
from profviz.time.steady import steadiness
from profviz.time.step_stages import main_stage
from profviz.time.true_step import is_corrected, true_step
from profviz.views.explorer.serialization import Table, floats
from profviz.views.explorer.trace import info
from profviz.views.explorer.trace.overview_cards import cards, python_costs
from profviz.views.explorer.trace.split_trace import SplitTrace
from profviz.views.explorer.trace.tab import Tab
from profviz.views.text import summary
from profviz.views.text.headroom_summary import floor_sentence, waterfall_bars
from profviz.views.text.step_summary import a_step, why_bound

_PREVIEW_EVENTS = 50_000
# The history is drawn from this many unrecorded steps on, with at most this many points.
_LEAST_HISTORY, _HISTORY_POINTS = 20, 400


def overview(trace: SplitTrace, tables: Tables) -> Table:
    history, figures, steps = _history(tables), _figures(tables), _steps(tables)
    (first, *rest), tables = summary.sentences(tables, with_caveat=False), true_step(tables)
    notes = notes_frame(tables.notes)
    return {
        "headline": first,
        "sentences": rest,
        "figures": figures,
        "shares": _shares(tables),
        "steps": steps,
        "history": history,
        **cards(trace, tables),
        "notes": [
            {"count": count, "message": message, "isFault": kind in FAULTS}
            for kind, count, message in notes.itertuples(index=False)
            if kind not in summary.CAVEAT_NOTES
        ],
    }


def _steps(recorded: Tables) -> list[Table]:
    """Every step. One that is not in the mean step has the reason in `aside`, such as "eval"."""
    tables = true_step(recorded)
    steps = steadiness(tables).drop(index=-1, errors="ignore")
    by_phase = step_table(tables, "phase").loc[steps.index].to_numpy()
    marks = wall_windows(tables)["mark_id"].to_numpy()[steps["window"]]
    is_main = (steps["stage"] == main_stage(tables)).to_numpy()
    aside = np.select(
        [~is_main, steps["counts"], steps["startup_ns"] > 0],
        [np.array(STAGES)[steps["stage"]], "", "with start-up"],
        "left out",
    )
    return [
        {"step": step, "wallNs": ns, "phaseNs": phases.tolist(), "markId": mark, "aside": str(why)}
        for step, ns, mark, phases, why in zip(
            steps.index, steps["dur_ns"], marks, by_phase, aside, strict=True
        )
    ]


def _history(tables: Tables) -> Table | None:
    if len(curve := history_curve(tables, _HISTORY_POINTS)) < _LEAST_HISTORY:
        return None
    marks = tables.steps.groupby("step")["mark_id"].first()
    return {
        "steps": int(tables.history["number"].max()) + 1,
        "first": floats(curve["first"]),
        "last": floats(curve["last"]),
        "medianNs": floats(curve["median_ns"]),
        "longestNs": floats(curve["longest_ns"]),
        "windows": [
            {"first": first, "last": last, "markId": int(marks[step])}
            for first, last, step in recorded_windows(tables).to_numpy().tolist()
        ],
    }


def _shares(tables: Tables) -> Table:
    shares: Table = {"wallNs": mean_resources(tables).sum(), "remark": why_bound(tables)}
    for by, names in (("resource", RESOURCES), ("phase", PHASES)):
        shares[f"{by}Ns"] = (
            wall_frame(tables, [by], per_step=True)["wall_ns"].reindex(names, fill_value=0).tolist()
        )
    parts = wall_frame(tables, ["resource", "category"], per_step=True)["wall_ns"].reset_index()
    rest = "no op"
    if tables.is_work.any():
        # The host's time in an op is no part of that op's kernels. It would also make communication differ
        # between this bar and that of the resources.
        parts, rest = parts[parts["resource"].isin(["device", "communication"])], "idle GPU"
    by_category = parts.groupby("category", observed=True)["wall_ns"].sum()
    return shares | {
        "categoryNs": by_category.reindex(CATEGORIES, fill_value=0).tolist(),
        "rest": f"not selected, or {rest}" if tables.is_selection else rest,
    }


def share_events(trace: SplitTrace) -> Table:
    """The events behind each part of the bars of `_shares`, costliest first."""
    tables = true_step(trace.tables)
    # The time between ops is charged to the step's mark, but selecting that would select the whole step.
    ledger = mean_ledger(tables).only(~take(tables.named(STEP_MARK), mean_ledger(tables).row, True))
    # Likewise, a frame or an annotation that spans several phases is part of none.
    phase = np.where(ledger.phase == tables.column("phase")[ledger.row], ledger.phase, len(PHASES) + 1)
    category = tables.column("category")[ledger.row]
    if tables.is_work.any():
        category = np.where(np.isin(ledger.resource, (Resource.DEVICE, Resource.COMMUNICATION)), category, -1)
    bars = {
        "resource": (ledger.resource, RESOURCES),
        "phase": (phase, PHASES),
        "category": (category, CATEGORIES),
    }
    return {
        by: {
            # The last item is the bar's rest, such as the host's calls while the GPU is idle.
            "evidence": trace.evidence(
                costliest_first(ledger.row[codes == code], ledger.dur_ns[codes == code])[1]
                for code in (*range(len(names)), -1)
            )
        }
        for by, (codes, names) in bars.items()
    }


def _caveat_figures(recorded: Tables) -> list[tuple[str, str]]:
    """What sets the recorded steps apart from those of a run that has a core to itself and no profiler."""
    found = [(format_ns(mean_resources(recorded).sum()), "under the profiler")] * is_corrected(recorded)
    share = paused_share(recorded)
    return found + [(format_share(share, 1), "waiting for a core")] * bool(share)


def _figures(recorded: Tables) -> list[Table]:
    resources = mean_resources(tables := true_step(recorded))
    wall_ns, on_gpu = resources.sum(), bool(resources["device"])
    if not wall_ns:
        return []
    found = [(format_ns(wall_ns), a_step(tables)), *_caveat_figures(recorded)]
    if rate := throughput(tables):
        found.append((format_rate(rate.per_second), f"{rate.unit} a second"))
    if main_stage(tables) == Stage.DECODE and len(prefills := steady_steps_in(tables, Stage.PREFILL)):
        found.append((format_ns(prefills["dur_ns"].mean()), "to the first token"))
    shares = {
        "device": "the GPU computes or copies",
        "communication": "communication",
        "data": "data loading",
    }
    found += [
        (format_share(resources[name], wall_ns), label)
        for name, label in shares.items()
        if resources[name] >= 0.01 * wall_ns
    ]
    if (python_ns := python_costs(tables)["wall_ns"].sum()) >= 0.05 * wall_ns:
        found.append((format_share(python_ns, wall_ns), "only Python runs"))
    if on_gpu:
        kernels = (tables.of_kind(Kind.KERNEL) & mean_step_events(tables)).sum() / step_count(tables)
        what = "kernels or whole graphs" if tables.notes["whole_graphs"] else "kernels"
        found.append((f"{kernels:,.0f}", f"{what}{StepWording(tables).each}"))
    if memory := main_memory(recorded):
        found.append((format_bytes(memory.peak_bytes), f"peak memory, {memory.device}"))
    return [{"value": value, "label": label} for value, label in found]


@cached_per_trace
def preview(tables: Tables) -> tuple[Tables, list[str]]:
    """A quick sample of a large trace (a typical step, or the first events) and its summary."""
    step = info.typical_step(tables)
    rows = np.arange(len(tables)) if step is None else np.flatnonzero(tables.column("step") == step)
    is_whole_step = step is not None and len(rows) <= info.LARGE_EVENTS
    part = narrow(tables, mask_of(rows if is_whole_step else rows[:_PREVIEW_EVENTS], len(tables)))
    what = f"step {step}" if is_whole_step else f"{len(part):,} of its events"
    first = f"The trace has {summary.headline(tables)}. What follows is of {what} alone."
    # Don't summarize an incomplete step: without all of its GPU work, the bottleneck would be wrong.
    return part, [first, *(summary.main_sentences(part) if is_whole_step or step is None else [])]


def preview_table(trace: SplitTrace) -> Table:
    tables = trace.tables
    part, lines = preview(tables)
    is_cut = len(part) < np.count_nonzero(np.isin(tables.column("step"), part.steps["step"]))
    return (
        overview(trace, part)
        | {"headline": f"{lines[0]} The whole is being summed.", "sentences": []}
        | ({"steps": [], "figures": [], "shares": _shares(part) | {"wallNs": 0}} if is_cut else {})
    )


def findings(trace: SplitTrace) -> Table:
    listed = listed_findings(trace.tables)
    found = [
        {"what": problem, "remedy": f"{remedy} {saving}".strip(), "isClickable": len(rows) > 0}
        for _, (problem, remedy, saving, _), rows, *_ in listed
    ]
    return {
        "findings": found,
        "evidence": trace.evidence(rows for _, _, rows, *_ in listed),
        "headroom": _waterfall(usual_headroom(trace.tables)),
    }


def _waterfall(headroom: pd.DataFrame) -> Table | None:
    if not (bars := waterfall_bars(headroom)):
        return None
    return {
        "bars": [
            {
                "label": one.label,
                "fromNs": one.from_ns,
                "ns": one.ns,
                "role": one.role,
                "finding": one.finding,
            }
            for one in bars
        ],
        "remark": floor_sentence(headroom),
    }


TAB = Tab(
    "Overview",
    10,
    {
        "overview": lambda trace: overview(trace, trace.tables),
        "preview": preview_table,
        "findings": findings,
        "shares": share_events,
    },
    lambda _trace, _part: [("overview",), ("findings",), ("shares",)],
)
