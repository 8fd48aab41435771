"""Summarize a trace in a few sentences."""

import re

import numpy as np
import pandas as pd

from profviz.arrays.forest import subtree_sums
from profviz.arrays.indexing import sum_by
from profviz.queries.event_labels import event_label
from profviz.queries.fallbacks import fallbacks_frame
from profviz.queries.gpu.unlaunched_work import unlaunched_share
from profviz.queries.modules.checkpointing import recomputed_ns
from profviz.tables.gpu_work import gpus
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.module_tree import module_classes, module_parents
from profviz.tables.naming.labels import call_label, module_among, short_label
from profviz.tables.notes import MESSAGES, describe_faults
from profviz.tables.schema import Kind, Stage
from profviz.tables.units import counted, format_ns, format_share
from profviz.tables.visible_frames import visible_rows
from profviz.tables.vocabulary.compiler import COMPILED_REGION
from profviz.tables.vocabulary.gpu_names import gpu_name
from profviz.tables.vocabulary.inference import server_step
from profviz.tables.vocabulary.labels import step_numbers
from profviz.tables.vocabulary.loop import LOADER_LABEL, MODULE_WRAPPERS, OPTIMIZER_STEP
from profviz.tables.vocabulary.ops import MPS_OP
from profviz.time.mean_step import slowest_worker_events, step_count
from profviz.time.step_stages import main_stage, main_steps
from profviz.views.text.headroom_summary import headroom_sentences
from profviz.views.text.left_out import (
    busy_machine,
    earlier_work,
    left_out_sentences,
    outside_the_steps,
    profiler_overhead,
    rest_of_the_run,
)
from profviz.views.text.memory_summary import (
    failure_sentences,
    memory_sentences,
    snapshot_headline,
    snapshot_sentences,
)
from profviz.views.text.rankings import cost_sentences
from profviz.views.text.stage_summary import mostly_prefill, other_stages, speed_sentences
from profviz.views.text.step_summary import StepFigures, step_sentences

NEEDS_STACKS = "To see modules and source lines, use pv.record, or record with with_stack=True."
# The overview omits these notes, because `caveat` already says the same more precisely.
CAVEAT_NOTES = ("cuda_not_traced", "device_not_traced", "device_unmeasured")
_MPS_ENQUEUES = (
    "This ran on Apple's MPS, where torch measures no GPU time: an op's time is how long it took to enqueue, "
    "and whichever op waits for the GPU gets all of the wait. For GPU time per op, use pv.record(sync=True)."
)
_SYNCED = (
    "Each op waited for the GPU (sync=True), so op and module times include the GPU's work. "
    "The run was slower than it is without that."
)
_NAMED_FALLBACKS = 5
_CLOCK_OFF = "The GPU's clock is off from the host's. These figures are worked out as if the two agreed."


class Summary(str):
    """A string that a notebook or REPL displays without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summarize(tables: Tables) -> Summary:
    return as_summary([*sentences(tables), *headroom_sentences(tables)])


def as_summary(lines: list[str]) -> Summary:
    # Replace control characters, because a name that contains them could move a terminal's cursor.
    return Summary("\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines))


def headline(tables: Tables) -> str:
    if len(tables) == 0:
        return snapshot_headline(tables) if tables.has_only_memory else "no events"
    # Ignore library frames, which on a helper thread can last far longer than the work.
    shown = visible_rows(tables, "user")
    shown = shown if shown.any() else ~shown
    span_ns = tables.end_ns.max(initial=0, where=shown) - tables.column("start_ns")[shown.argmax()]
    steps = tables.steps["step"].nunique()
    return f"{counted(len(tables), 'event')} over {format_ns(span_ns)}" + (
        f", {counted(steps, 'step')}" if steps else ""
    )


def trace_title(tables: Tables) -> str:
    """A title such as "Qwen2Model on NVIDIA H100": the costliest outermost module, and its device."""
    if tables.has_only_memory:
        return f"Memory on {', '.join(sorted(tables.memory['device'].unique()))}"
    paths, classes = tables.texts("module"), module_classes(tables)
    parent = module_parents(paths)
    total_ns = subtree_sums(parent, sum_by(tables.column("module"), tables.column("self_ns"), len(paths)))
    models = [at for at in np.argsort(-total_ns, kind="stable") if classes[at] not in MODULE_WRAPPERS]
    devices = sorted({gpu_name(tables.meta, gpu.device) or gpu.device for gpu in gpus(tables)})
    device = ", ".join(devices) or ("the CPU" if tables.device_measured else "a GPU")
    return f"{(models and classes[models[0]]) or 'A run'} on {device}"


def sentences(tables: Tables, with_caveat: bool = True) -> list[str]:
    faults = describe_faults(tables.notes)
    gaps = [f"It needed repair or has gaps: {faults}. See trace.notes."] if faults else []
    if len(tables) == 0:
        return (
            [*snapshot_sentences(tables), *gaps] if tables.has_only_memory else ["The trace has no events."]
        )
    return [
        *failure_sentences(tables),
        *main_sentences(tables, with_caveat),
        f"The trace has {headline(tables)}{_how_steps_were_inferred(tables)}.",
        *gaps,
    ]


def _how_steps_were_inferred(tables: Tables) -> str:
    """A clause that says how the steps were inferred. It is empty if the trace marks its own steps."""
    steps = tables.steps[tables.steps["step"].isin(main_steps(tables))]
    marks = tables.rows_of(steps["mark_id"].to_numpy())
    if not tables.notes["steps_inferred"] or not (marks >= 0).any():
        return ""
    mark = int(marks[marks >= 0][0])
    name = tables.events["name"].iloc[mark]
    if re.match(OPTIMIZER_STEP, name):
        return ", cut at Optimizer.step"
    if server_step(name):
        return ", cut at the server's labels"
    if (tables.of_kind(Kind.OP, Kind.RUNTIME)[mark] and not re.match(COMPILED_REGION, name)) or re.match(
        LOADER_LABEL, name
    ):
        return (
            f", inferred from the repetition of its {'ops' if tables.of_kind(Kind.OP).any() else 'kernels'}"
        )
    if main_stage(tables) in (Stage.PREFILL, Stage.DECODE):
        return ", one for each token"
    label = event_label(tables, mark)
    if step_numbers([label]) != [-1]:
        return f", from labels such as {label}"
    return f", cut at the calls of {label}"


def main_sentences(tables: Tables, with_caveat: bool = True) -> list[str]:
    """The summary's body: the step's time and bottleneck, where the time goes, and what is left out."""
    if not (tables.of_kind(Kind.OP, Kind.RUNTIME, Kind.PYTHON) | tables.is_work).any() and tables.steps.empty:
        return list(filter(None, [_without_ops(tables)]))
    timing, rest = _timing_and_rest(tables)
    warning = caveat(tables) if with_caveat else None
    # If GPU time was not measured, every figure means something else, so that caveat comes first.
    found = [*timing, warning, *rest] if tables.meta.get("sync") else [warning, *timing, *rest]
    return [sentence for sentence in found if sentence]


@cached_per_trace
def _timing_and_rest(tables: Tables) -> tuple[list[str], list[str]]:
    step = StepFigures(tables)
    timing = step_sentences(step)
    lacks_stacks = not tables.texts("module") and not tables.of_kind(Kind.PYTHON).any()
    return [
        *timing[:1],
        mostly_prefill(step.tables),
        *left_out_sentences(tables),
        profiler_overhead(tables),
        rest_of_the_run(tables),
        busy_machine(tables),
        *speed_sentences(step),
        *timing[1:],
    ], [
        _timing_warnings(tables),
        *cost_sentences(step),
        _recomputing(step.tables, step.each),
        _fallbacks(tables, step.each),
        *memory_sentences(tables),
        other_stages(step.tables),
        outside_the_steps(tables),
        earlier_work(tables),
        _CLOCK_OFF if tables.notes["device_clock_off"] else "",
        NEEDS_STACKS if lacks_stacks and tables.of_kind(Kind.OP).any() else "",
    ]


def caveat(tables: Tables) -> str | None:
    """What the times mean if the run used a GPU but the trace has none of its kernels. Otherwise None."""
    if tables.device_measured:
        return None
    if tables.meta.get("sync"):
        return _SYNCED
    on_mps = tables.meta.get("mps") or tables.named(MPS_OP).any()
    if on_mps:
        return _MPS_ENQUEUES
    return MESSAGES[next(kind for kind in CAVEAT_NOTES if tables.notes[kind])]


def _fallbacks(tables: Tables, each: str) -> str:
    fallbacks = fallbacks_frame(tables, per_step=True)
    if fallbacks.empty:
        return ""
    parts = []
    for key, module, source, calls, _, copy_ns in fallbacks.head(_NAMED_FALLBACKS).itertuples(index=False):
        facts = [f"{calls:,.3g} call{'' if calls == 1 else 's'}{each}"]
        facts += [f"{format_ns(copy_ns)} in copies"] if pd.notna(copy_ns) else []
        facts += [f"in {module_among(module, tables.texts('module'))}"] if isinstance(module, str) else []
        facts += [f"from {call_label(source, -1)}"] if isinstance(source, str) else []
        parts.append(f"{short_label(key)} ({', '.join(facts)})")
    rest = len(fallbacks) - len(parts)
    parts += [f"{rest} more in trace.fallbacks()"] if rest else []
    return f"Ops fell back to the CPU: {'; '.join(parts)}."


def _timing_warnings(tables: Tables) -> str:
    found = [MESSAGES["selection_untimed"]] if tables.notes["selection_untimed"] else []
    if share := unlaunched_share(tables):
        found.append(
            f"{format_share(share, 1)} of the device work has no launch call and ran outside every step, "
            "so a step may take far longer than this."
        )
    return " ".join(found)


def _without_ops(tables: Tables) -> str:
    keys = tables.texts("key")
    self_ns = sum_by(tables.column("key"), np.where(tables.is_host, tables.column("self_ns"), 0), len(keys))
    if not self_ns.any():
        return ""
    top_label = short_label(keys[self_ns.argmax()])
    return f"There are no PyTorch ops. {top_label} has the most self time: {format_ns(self_ns.max())}."


def _recomputing(tables: Tables, each: str) -> str:
    ns = recomputed_ns(tables, slowest_worker_events(tables)) / step_count(tables)
    return f"Backward spends {format_ns(ns)}{each} recomputing checkpoints." if ns else ""
