"""A trace in a few plain sentences."""

import re

import numpy as np
import pandas as pd

from profviz.analysis.checkpoints import recomputed_ns
from profviz.analysis.fallbacks import fallbacks_frame
from profviz.analysis.gpu.devices import devices_frame
from profviz.analysis.gpu.idle import BETWEEN_OPS, idle_frame
from profviz.analysis.memory import EARLIER, highest_peak
from profviz.analysis.modules import NO_MODULE, compiled_modules, modules_frame
from profviz.analysis.ops import kernels_frame, ops_frame
from profviz.analysis.steps import mean_step, steady_steps, steps_frame, working_steps
from profviz.analysis.visible import visible_rows
from profviz.tables.arrays import sum_by
from profviz.tables.model import Tables
from profviz.tables.notes import MESSAGES, describe_faults
from profviz.tables.schema import PHASES, Kind
from profviz.tables.units import counted, format_bytes, format_ns, format_share
from profviz.views.text.labels import module_among, short_label

NEEDS_STACKS = "To see modules and source lines, use pv.record, or record with with_stack=True."
# The notes that `caveat` words more exactly.
CAVEAT_NOTES = ("device_unmeasured",)
_MPS_ENQUEUES = (
    "This ran on Apple's MPS, where torch measures no GPU time: an op's time is how long it took to enqueue, "
    "and whichever op waits for the GPU gets all of the wait. For GPU time per op, use pv.record(sync=True)."
)
_SYNCED = (
    "Each op waited for the GPU (sync=True), so op and module times include the GPU's work. "
    "The run was slower than it is without that."
)
_NAMED_FALLBACKS = 5
_LAGGING = 1.05
_IDLE_REASONS = {
    "data_loading": "waiting for data",
    "host_busy": "waiting for the host",
    "blocking_sync": "in blocking syncs and copies",
    "launch_latency": "launch latency",
    "stream_wait": "waiting for another stream",
    "unknown": "not explained by the trace",
}


class Summary(str):
    """Text that displays without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summarize(tables: Tables) -> Summary:
    return as_summary(sentences(tables))


def as_summary(lines: list[str]) -> Summary:
    # Control characters in a name could move a terminal's cursor.
    return Summary("\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines))


def headline(tables: Tables) -> str:
    if len(tables) == 0:
        return "no events"
    # A helper thread's library frames can outlast the work many times over.
    shown = visible_rows(tables, "user")
    shown = shown if shown.any() else ~shown
    span_ns = tables.end_ns.max(initial=0, where=shown) - tables.column("start_ns")[shown.argmax()]
    steps = tables.steps["step"].nunique()
    return f"{counted(len(tables), 'event')} over {format_ns(span_ns)}" + (
        f", {counted(steps, 'step')}" if steps else ""
    )


def sentences(tables: Tables) -> list[str]:
    if sentences not in tables.memo:
        tables.memo[sentences] = _sentences(tables)
    return list(tables.memo[sentences])


def _sentences(tables: Tables) -> list[str]:
    if len(tables) == 0:
        return ["The trace has no events."]
    each = " a step" if len(tables.steps) else ""
    faults = describe_faults(tables.notes)
    devices = devices_frame(tables, per_step=True)
    found = [
        f"The trace has {headline(tables)}.",
        _compiling(tables),
        _steps(tables),
        _host(tables, each),
        _module(tables, each),
        _recomputing(tables, each),
        _device(tables, each),
        _idle(tables, devices, each),
        _lag(tables, devices),
        _fallbacks(tables, each),
        _memory(tables),
        f"It needed repair or has gaps: {faults}. See trace.notes." if faults else "",
    ]
    return [sentence for sentence in found if sentence]


def caveat(tables: Tables) -> str | None:
    """What the times mean, where a device ran and none of its work was recorded."""
    if tables.device_measured:
        return None
    if tables.meta.get("sync"):
        return _SYNCED
    on_mps = tables.meta.get("mps") or tables.named(r"aten::\w*(?<![a-z])mps(?![a-z])").any()
    return _MPS_ENQUEUES if on_mps else MESSAGES["device_unmeasured"]


def _fallbacks(tables: Tables, each: str) -> str:
    fallbacks = fallbacks_frame(tables, per_step=True)
    if fallbacks.empty:
        return ""
    parts = []
    for key, module, source, calls, _, copy_ns in fallbacks.head(_NAMED_FALLBACKS).itertuples(index=False):
        facts = [f"{calls:,.3g} call{'' if calls == 1 else 's'}{each}"]
        facts += [f"{format_ns(copy_ns)} in copies"] if pd.notna(copy_ns) else []
        facts += [f"in {module_among(module, tables.texts('module'))}"] if isinstance(module, str) else []
        facts += [f"from {short_label(source, Kind.PYTHON)}"] if isinstance(source, str) else []
        parts.append(f"{short_label(key)} ({', '.join(facts)})")
    rest = len(fallbacks) - len(parts)
    parts += [f"{rest} more in trace.fallbacks()"] if rest else []
    return f"Ops fell back to the CPU: {'; '.join(parts)}."


def _compiling(tables: Tables) -> str:
    left_out = np.setdiff1d(working_steps(tables), steady_steps(tables))
    if len(left_out) == 0:
        return ""
    spent = format_ns(steps_frame(tables).loc[left_out, "compile_ns"].sum())
    if len(left_out) == 1:
        return f"Step {left_out[0]} compiles for {spent}, and is left out of the figures for a step."
    return f"{len(left_out):,} steps compile for {spent} in all, and are left out of the figures for a step."


def _steps(tables: Tables) -> str:
    steps = steps_frame(tables)
    steps = steps[steps.index.isin(steady_steps(tables))]
    if steps.empty:
        return ""
    whole = steps["dur_ns"].sum()
    phases = sorted(((steps[f"{phase}_ns"].sum(), phase) for phase in PHASES), reverse=True)
    parts = ", ".join(f"{phase} {format_share(ns, whole)}" for ns, phase in phases if ns >= 0.005 * whole)
    spread = f" on average ({format_ns(steps['dur_ns'].min())} to {format_ns(steps['dur_ns'].max())})"
    return f"A step takes {format_ns(whole / len(steps))}{spread if len(steps) > 1 else ''}: {parts}."


def _host(tables: Tables, each: str) -> str:
    ops = ops_frame(tables, ["kind"], per_step=True).reset_index()
    ops = ops[ops["kind"] != "annotation"]
    if not ops.empty:
        top = ops.iloc[0]
        return (
            f"The costliest call on the host is {short_label(top['key'])}, with {format_ns(top['self_ns'])} "
            f"of self time{each}, {format_share(top['self_ns'], ops['self_ns'].sum())} of the total."
        )
    keys = tables.texts("key")
    self_ns = sum_by(tables.column("key"), np.where(tables.is_host, tables.column("self_ns"), 0), len(keys))
    if not self_ns.any():
        return ""
    top_label = short_label(keys[self_ns.argmax()])
    return f"It has no PyTorch ops. {top_label} has the most self time: {format_ns(self_ns.max())}."


def _module(tables: Tables, each: str) -> str:
    modules = modules_frame(tables, per_step=True).drop(index=NO_MODULE, errors="ignore")
    if modules.empty:
        wanted = tables.of_kind(Kind.OP).any() and not tables.of_kind(Kind.PYTHON).any()
        return NEEDS_STACKS if wanted else ""
    unit = (
        "_device_ns"
        if modules[["forward_device_ns", "backward_device_ns"]].to_numpy(float, na_value=0).any()
        else "_ns"
    )
    path = str((modules[f"self_forward{unit}"] + modules[f"self_backward{unit}"]).idxmax())
    own = {phase: float(modules[f"self_{phase}{unit}"][path]) for phase in ("forward", "backward")}
    times = " and ".join(f"{format_ns(ns)} {phase}" for phase, ns in own.items() if ns)
    if not times:
        return ""
    where = "device time" if unit == "_device_ns" else "time"
    remark = " It is compiled, so that includes the modules in its graph." * (
        path in compiled_modules(tables)
    )
    label = module_among(path, tables.texts("module"))
    return f"The module with the most {where} of its own is {label}: {times}{each}.{remark}"


def _recomputing(tables: Tables, each: str) -> str:
    members, steps = mean_step(tables, np.ones(len(tables), dtype=bool), per_step=True)
    ns = recomputed_ns(tables, members) / (steps or 1)
    return f"Backward spends {format_ns(ns)}{each} recomputing checkpoints." if ns else ""


def _memory(tables: Tables) -> str:
    if tables.memory.empty or (peak := highest_peak(tables)).empty:
        return ""
    whole, device = peak["bytes"].sum(), peak["device"].iloc[0]
    sizes = peak.groupby(peak["phase"].fillna(EARLIER))["bytes"].sum().nlargest(3)
    parts = ", ".join(
        f"{format_share(size, whole)} from {str(phase).strip('()')}" for phase, size in sizes.items()
    )
    # torch counts a CPU's memory only while it records.
    subject = "Memory allocated while recording" if device == "cpu" else f"Memory on {device}"
    return f"{subject} peaks at {format_bytes(whole)}: {parts}."


def _idle(tables: Tables, devices: pd.DataFrame, each: str) -> str:
    span_ns, busy_ns, idle_ns = (devices[name].sum() for name in ("span_ns", "busy_ns", "idle_ns"))
    if not span_ns:
        return ""
    count = len(devices)
    subject = "The GPU is" if count == 1 else f"On average each of the {count} GPUs is"
    busy = f"{subject} busy for {format_ns(busy_ns / count)}{each}"
    if not idle_ns:
        return f"{busy}, and never idle."
    idle = idle_frame(tables, per_step=True)
    reasons = idle.groupby("reason")["idle_ns"].sum()
    reason = str(reasons.idxmax())
    keys = idle[idle["reason"] == reason].groupby("key")["idle_ns"].sum()
    place = ""
    if reason in ("host_busy", "blocking_sync") and len(keys):
        key = str(keys.idxmax())
        place = ", most of all " + ("between ops" if key == BETWEEN_OPS else f"in {short_label(key)}")
    return (
        f"{busy} and idle for {format_ns(idle_ns / count)} ({format_share(idle_ns, span_ns)}); "
        f"{format_share(reasons.max(), idle_ns)} of that is {_IDLE_REASONS[reason]}{place}."
    )


def _lag(tables: Tables, devices: pd.DataFrame) -> str:
    """Without this, a GPU that is busy for longer than a step takes looks like a mistake."""
    steps = steps_frame(tables)
    step_ns = steps.loc[steps.index.isin(steady_steps(tables)), "dur_ns"].mean()
    if not devices["busy_ns"].max() > _LAGGING * step_ns:
        return ""
    return "The GPU lags the host: each step's work outlasts the step, so the GPU's time is what counts."


def _device(tables: Tables, each: str) -> str:
    if meaning := caveat(tables):
        return meaning
    kernels = kernels_frame(tables, per_step=True)
    if kernels.empty:
        return ""
    top, whole = kernels.iloc[0], kernels["total_ns"].sum()
    origin = f", launched by {short_label(top['op'])}" if isinstance(top["op"], str) else ""
    return (
        f"Device work adds up to {format_ns(whole)}{each}. "
        f"The largest part, {format_share(top['total_ns'], whole)}, "
        f"is {short_label(str(top.name), Kind.KERNEL)}{origin}."
    )
