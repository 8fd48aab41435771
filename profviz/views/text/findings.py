"""Each finding as a sentence with its figure and its remedy."""

from typing import NamedTuple

import pandas as pd

from profviz.analysis.event_words import event_label, event_place
from profviz.analysis.findings.inspection import Finding, Inspection
from profviz.analysis.findings.rules import all_findings
from profviz.tables.arrays import Ints
from profviz.tables.model import Tables, remembered
from profviz.tables.units import counted, format_ns, format_share
from profviz.tables.vocabulary.labels import short_label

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


class Worded(NamedTuple):
    kind: str
    what: str
    remedy: str
    cost_ns: int
    ids: Ints


def findings_frame(tables: Tables) -> pd.DataFrame:
    found = worded_findings(tables)
    return pd.DataFrame(
        {
            "kind": pd.Series([one.kind for one in found], dtype="str"),
            "message": pd.Series([f"{one.what} {one.remedy}" for one in found], dtype="str"),
            "cost_ns": pd.Series([one.cost_ns for one in found], dtype="int64"),
            "event_ids": pd.Series([one.ids.tolist() for one in found], dtype=object),
        }
    )


@remembered
def worded_findings(tables: Tables) -> list[Worded]:
    inspection = Inspection(tables)
    return [
        Worded(kind, *_message(inspection, kind, one), one.cost_ns, tables.ids_of(one.rows[:MAX_EVIDENCE]))
        for kind, one in all_findings(inspection)
    ]


def _message(inspection: Inspection, kind: str, finding: Finding) -> tuple[str, str]:
    """What was found, and what to do."""
    tables, (cost_ns, rows, facts) = inspection.tables, finding
    steps = max(1, inspection.steps)

    def each(ns: float) -> str:
        return format_ns(ns / steps) + (" a step" if inspection.steps else "")

    def times(noun: str) -> str:
        return counted(max(1, round(len(rows) / steps)), noun)

    cost = f"{each(cost_ns)} ({format_share(cost_ns, inspection.wall_ns)})"
    first, place = (event_label(tables, rows[0]), event_place(tables, rows[0])) if len(rows) else ("", "")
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
            f"({format_share(facts['backward_ns'], inspection.wall_ns)}), "
            f"for {format_ns(facts['forward_ns'] / steps)} "
            f"of {event_label(tables, facts['op'])} in the forward."
        )
        remedy = remedy if facts["node"].startswith(_SLICING) else "Look for another way to write that op."
        if facts["node"].startswith("Embedding"):
            advice = (
                "look up once a step" if len(rows) > steps else "if its weights are not tied, try sparse=True"
            )
            remedy = f"Each look-up makes a gradient of the whole table: {advice}."
    elif kind == "outlier_step":
        more = len(facts["steps"]) - 1
        others = (
            f", and {counted(more, 'other')} {'stands' if more == 1 else 'stand'} out too" if more else ""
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
    return what.replace(",.", "."), remedy
