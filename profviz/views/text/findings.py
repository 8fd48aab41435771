"""Each finding as a sentence with its figure and its remedy."""

import pandas as pd

from profviz.analysis.findings.inspection import Finding, Inspector
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.units import counted, format_ns, format_share
from profviz.tables.vocabulary.frames import at_line
from profviz.views.text.labels import module_among, short_label

MAX_EVIDENCE = 1000

_REMEDIES = {
    "blocking_sync": "Keep values on the device, and read them every so many steps.",
    "launch_bound": "Launch fewer: try torch.compile, CUDA graphs, a fused optimizer or a larger batch.",
    "pageable_copy": "Give the DataLoader pin_memory=True, and copy with non_blocking=True.",
    "exposed_communication": "Look for a late rank with pv.load_ranks, or use a larger batch per rank.",
    "costly_backward": "Slice or index less often: each use gets a gradient of the whole tensor's size.",
    "unfused_optimizer": "Give the optimizer fused=True, or use a larger batch.",
    "recompile": "Run with TORCH_LOGS=recompiles for the reason. If shapes vary, compile with dynamic=True.",
    "cpu_fallback": "Replace the op, or keep that part of the model on the CPU.",
    "outlier_step": "Compare it with another: pv.diff(trace.select(steps=…), trace.select(steps=…)).",
}
_SLICING = ("Select", "Slice", "Index", "Split", "Unbind", "Narrow", "Gather", "torch::autograd::CopySlices")


def findings_frame(tables: Tables) -> pd.DataFrame:
    if findings_frame not in tables.memo:
        inspector = Inspector(tables)
        findings = inspector.findings()
        tables.memo[findings_frame] = pd.DataFrame(
            {
                "kind": pd.Series([one.kind for one in findings], dtype="str"),
                "message": pd.Series([_message(tables, inspector, one) for one in findings], dtype="str"),
                "cost_ns": pd.Series([one.cost_ns for one in findings], dtype="int64"),
                "event_ids": pd.Series(
                    [pd.unique(tables.ids_of(one.rows))[:MAX_EVIDENCE] for one in findings], dtype=object
                ),
            }
        )
    frame: pd.DataFrame = tables.memo[findings_frame]
    return frame.assign(event_ids=pd.Series([ids.tolist() for ids in frame["event_ids"]], dtype=object))


def _message(tables: Tables, inspector: Inspector, finding: Finding) -> str:
    kind, cost_ns, rows, facts = finding
    steps = max(1, inspector.steps)

    def each(ns: float) -> str:
        return format_ns(ns / steps) + (" a step" if inspector.steps else "")

    def times(noun: str) -> str:
        return counted(max(1, round(len(rows) / steps)), noun)

    cost = f"{each(cost_ns)} ({format_share(cost_ns, inspector.wall_ns)})"
    first, place = (_label(tables, rows[0]), _place(tables, rows[0])) if len(rows) else ("", "")
    remedy = _REMEDIES.get(kind, "")
    if kind == "data_loading":
        what = f"The loop waits {cost} for data loading."
        workers = (
            "Give the DataLoader num_workers" if facts["in_process"] else "Raise the DataLoader's num_workers"
        )
        remedy = f"{workers}, or make each sample cheaper to load."
    elif kind == "costly_backward":
        what = (
            f"{short_label(facts['node'])}{place} takes {each(facts['backward_ns'])} "
            f"({format_share(facts['backward_ns'], inspector.wall_ns)}), "
            f"for {format_ns(facts['forward_ns'] / steps)} "
            f"of {_label(tables, facts['op'])} in the forward."
        )
        remedy = remedy if facts["node"].startswith(_SLICING) else "Look for another way to write that op."
        if facts["node"].startswith("Embedding"):
            advice = (
                "look up once a step" if len(rows) > steps else "if its weights are not tied, try sparse=True"
            )
            remedy = f"Each look-up makes a gradient of the whole table: {advice}."
    elif kind == "outlier_step":
        others = f", and {counted(len(facts['steps']) - 1, 'other')} stand out too" * (
            len(facts["steps"]) > 1
        )
        longest, usual = format_ns(facts["longest_ns"]), format_ns(facts["usual_ns"])
        what = f"Step {facts['steps'][0]} takes {longest}, against a usual {usual}{others}."
    elif kind == "profiler_overhead":
        count = counted(round((facts["frames"] + facts["ops"]) / steps), "event")
        what = f"Recording {count} may have added {cost}, by estimate, which inflates small ops."
        remedy = (
            "For timing, record without stacks."
            if facts["frames"]
            else "Time the step without the profiler too."
        )
    else:
        what = {
            "blocking_sync": f"Waiting for the GPU leaves it idle for {cost}, most of all at {first}{place}.",
            "launch_bound": (
                f"The GPU waits {cost} for the launch of {times('tiny kernel')}, "
                f"which run for about {format_ns(facts.get('median_ns', 0))} each."
            ),
            "pageable_copy": f"Copies to or from pageable memory take {cost}, and block the host{place}.",
            "exposed_communication": f"Communication beside no computing takes {cost}, most in {first}.",
            "unfused_optimizer": f"The optimizer takes {cost}, in several passes over the parameters.",
            "recompile": f"torch.compile recompiled {counted(len(rows), 'time')}, for {format_ns(cost_ns)}.",
            "cpu_fallback": f"{first}{place} falls back to the CPU, for {cost} in {times('call')}.",
        }[kind]
    return f"{what} {remedy}".replace(",.", ".")


def _label(tables: Tables, row: int) -> str:
    return short_label(tables.events["key"].iloc[row], int(tables.column("kind")[row]))


def _place(tables: Tables, row: int) -> str:
    module, source = (tables.events[column].iloc[row] for column in ("module", "source"))
    source = at_line(source, tables.column("line")[row]) if isinstance(source, str) else None
    inside = f" in {module_among(module, tables.texts('module'))}" if isinstance(module, str) else ""
    return inside + (f", from {short_label(source, Kind.PYTHON)}," if source else "")
