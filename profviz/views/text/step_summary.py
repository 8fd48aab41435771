"""The summary's first sentences: how long a step takes, what it is bound by, and where the time goes."""

from collections import Counter
from functools import cached_property

import pandas as pd

from profviz.arrays.indexing import Mask, take
from profviz.queries.cpu_work import cpu_work
from profviz.queries.event_labels import event_label
from profviz.queries.gpu.devices import devices_frame
from profviz.queries.gpu.idle import idle_frame
from profviz.queries.lasting_change import lasting_change
from profviz.queries.rankings.host import waiting_frame
from profviz.queries.steps import mean_resources, step_time_frame, wall_frame
from profviz.queries.wording import StepWording, listed
from profviz.tables.gpu_work import gpus
from profviz.tables.model import Tables
from profviz.tables.schema import RESOURCES, Kind, Resource, Stage
from profviz.tables.units import format_ns, format_share
from profviz.tables.vocabulary.gpu_names import gpu_name
from profviz.time.host_timeline import roles
from profviz.time.ledger import waits_for_rpc
from profviz.time.mean_step import mean_ledger, mean_windows, step_count
from profviz.time.replay.bound import bound_of, mean_gains
from profviz.time.steady import steadiness
from profviz.time.step_stages import main_stage, step_stages
from profviz.time.true_step import overhead, true_step
from profviz.time.without_startup import without_startup

BOUNDS = {"device": "the GPU", "communication": "communication", "data": "data loading", "host": "the host"}
_CPU_BOUNDS = {
    "large_ops": "large ops on the CPU",
    "small_ops": "the overhead of many small ops",
    "python": "Python",
    "waiting": "sleeps and waits for other threads",
    "compiling": "compiling",
    "gc": "Python's garbage collector",
    "unseen": "code between the ops, which was not recorded",
}
# A second bound is named if speeding it up gains this share of what the first one gains. If the first, at
# twice the speed, gains less than the other share of a step, then something else takes over at once.
_NEARLY_AS_MUCH, _CLOSE_SHARE = 0.75, 0.1
STEP_NOUNS = {
    Stage.TRAIN: "training step",
    Stage.EVAL: "evaluation step",
    Stage.CHECKPOINT: "checkpoint",
    Stage.PREFILL: "prefill step",
    Stage.DECODE: "decode step",
    Stage.INFERENCE: "inference step",
}
# An item is listed if it takes 0.5% of the step, and gets a sentence of its own if it takes 5%.
_LISTED_SHARE, NOTABLE_SHARE = 0.005, 0.05
_RUNS_AHEAD_SHARE = 0.9
IDLE_REASONS = {
    "data_loading": "waiting for data",
    "host_busy": "waiting for the host",
    "blocking_sync": "in blocking syncs and copies",
    "launch_latency": "launch latency",
    "stream_wait": "waiting for another stream",
    "profiler": "the profiler's own stalls",
    "unrecorded": "not recorded",
    "unknown": "not explained by the trace",
}


class StepFigures(StepWording):
    """The figures of the mean step that the summary's sentences share."""

    def __init__(self, tables: Tables) -> None:
        self.recorded, tables = tables, true_step(tables)
        super().__init__(tables)
        self.ledger, self.resources = mean_ledger(tables), mean_resources(tables)
        self.on_gpu = bool(self.resources["device"] or (tables.is_work & self._on_counted_worker()).any())
        self.gpus_per_worker = max(Counter(gpu.worker for gpu in gpus(tables)).values(), default=0)
        self.left_out_ns = self.ns(self.ledger.is_left_out)

    def _on_counted_worker(self) -> Mask:
        windows = mean_windows(self.tables)
        return self.tables.where("worker", set(windows.loc[windows["in_mean"], "worker"]).__contains__)

    def ns(self, pieces: Mask) -> float:
        return float(self.ledger.dur_ns[pieces].sum() / step_count(self.tables))

    @cached_property
    def idle_reasons(self) -> pd.Series:
        """Each reason's share of GPU idle time, largest first. Empty if events were filtered out."""
        if self.left_out_ns > _LISTED_SHARE * self.wall_ns:
            return pd.Series(dtype=float)
        ns = idle_frame(self.tables, per_step=True).groupby("reason")["idle_ns"].sum()
        return ns.div(ns.sum()).sort_values(ascending=False, kind="stable")


def step_sentences(step: StepFigures) -> list[str]:
    if not step.wall_ns:
        return []
    phases = wall_frame(step.tables, ["phase"], per_step=True)["wall_ns"]
    # In inference the whole step is forward, so a breakdown by phase would say nothing.
    is_one_phase = phases.iloc[0] >= (1 - _LISTED_SHARE) * step.wall_ns
    is_only_forward = is_one_phase and phases.index[0] in ("forward", "other")
    # Phases are inferred from ops, which a GPU-only recording doesn't have.
    has_phases = step.tables.of_kind(Kind.OP).any() or step.left_out_ns or "data" in phases
    # A decode step gets its own breakdown, in stage_summary.py.
    shows_phases = has_phases and not is_only_forward and main_stage(step.tables) != Stage.DECODE
    selected_ns = step.wall_ns - step.left_out_ns
    return [
        _time(step),
        _gpu(step),
        why_bound(step.tables),
        _data_and_collective_waits(step),
        f"By phase: {shares(phases)}." if shows_phases else "",
        _idle(step),
        _gpu_waits(step),
        f"The selected events have {step.amount(selected_ns)} of the {step.noun}. What follows is of them."
        if step.left_out_ns > _LISTED_SHARE * step.wall_ns
        else "",
    ]


def shares(ns: pd.Series, whole: float | None = None, most: int = 6) -> str:
    """Format amounts, sorted largest first, as shares such as `backward 60%, forward 40%`."""
    whole = ns.sum() if whole is None else whole
    shown = ns[ns >= _LISTED_SHARE * whole].head(most)
    return ", ".join(f"{name} {format_share(part, whole)}" for name, part in shown.items())


def a_step(tables: Tables) -> str:
    """What to call the average step: "a step", "the run", or its stage, as in "a decode step". The stage is
    named if the trace has several stages or generates tokens."""
    stage = main_stage(tables)
    if stage in (Stage.PREFILL, Stage.DECODE) or len(set(step_stages(tables)) - {-1}) > 1:
        noun = STEP_NOUNS[Stage(stage)]
        return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
    return "a step" if len(tables.steps) else "the run"


def _time(step: StepFigures) -> str:
    tables, windows = step.tables, mean_windows(step.tables)
    ns = windows.loc[windows["in_mean"], "dur_ns"]
    cost, is_cold = overhead(step.recorded), without_startup(step.recorded) is not step.recorded
    about = "about " if is_cold or (cost.ns and not cost.is_measured) else ""
    text = f"{a_step(tables).capitalize()} takes {about}{format_ns(step.wall_ns)}"
    # The spread of decode steps is given in the sentence on token latency instead.
    has_spread = step.each and len(ns) > 1 and main_stage(tables) != Stage.DECODE
    # Where the profiler took most of a recorded step, their spread is that of the profiler.
    has_spread = has_spread and cost.ns < step.wall_ns
    change = lasting_change(tables)
    # The change is measured without waits for a core, so on a busy machine the mean may lie outside it.
    if (
        change
        and len(change.before)
        and len(change.after)
        and change.before_ns <= step.wall_ns <= change.after_ns
    ):
        before, after = format_ns(change.before_ns), format_ns(change.after_ns)
        when = "at the end" if change.is_gradual else f"from step {change.step} on"
        text += f" on average ({before} at first, {after} {when})"
    elif has_spread and format_ns(ns.min()) != format_ns(ns.max()):
        text += f" on average ({format_ns(ns.min())} to {format_ns(ns.max())})"
    # Count only processes with their own step annotations. RPC servers just follow their caller's steps.
    if (workers := windows.loc[windows["mark_id"] >= 0, "worker"].nunique()) > 1:
        text += f" on the slowest of {workers} workers"
    if not tables.device_measured:
        return f"{text} on the host."
    return f"{text}, and {_bound(step)}."


def _bound(step: StepFigures) -> str:
    tables, bound = step.tables, step_time_frame(step.recorded)["bound"].iloc[0]
    if pd.isna(bound):
        return "the trace does not show what it is bound by"
    if not step.on_gpu:
        # In a filtered trace the kept events may be the smaller part of the host's time.
        kinds = cpu_work(tables)
        is_clear = bound == "host" and 2 * kinds.sum() > step.resources["host"]
        return f"is bound by {_CPU_BOUNDS[str(kinds.index[0])] if is_clear else BOUNDS[bound]}"
    gains_ns = mean_gains(tables).sort_values(ascending=False)
    text = f"is bound by {BOUNDS[bound]}"
    if len(gains_ns) and gains_ns.iloc[1] > _NEARLY_AS_MUCH * gains_ns.iloc[0]:
        return f"{text} and, nearly as much, by {BOUNDS[RESOURCES[gains_ns.index[1]]]}"
    if len(gains_ns) and gains_ns.iloc[0] < _CLOSE_SHARE * step.wall_ns:
        second = "host" if bound == "device" else str(step.resources.drop(bound).idxmax())
        return f"{text}, with {BOUNDS[second]} close behind"
    return text


def why_bound(tables: Tables) -> str:
    """Explain a bound that is not the resource with the most wall time. `tables` is the true step."""
    if not tables.is_work.any() or (gains_ns := mean_gains(tables)).empty:
        return ""
    bound, largest = int(gains_ns.argmax()), int(mean_resources(tables).argmax())
    if gains_ns[bound] <= gains_ns[largest] or bound_of(tables, steadiness(tables).query("counts").index) < 0:
        return ""
    first, second = (BOUNDS[RESOURCES[one]] for one in (largest, bound))
    gain = f"only {format_ns(gains_ns[largest])} a step" if gains_ns[largest] else "nothing"
    return (
        f"Although {first} takes much of the time, making it twice as fast would gain {gain}. "
        f"For {second}, that would gain {format_ns(gains_ns[bound])}."
    )


def _host_waits_ns(step: StepFigures) -> dict[str, float]:
    """The communication that is on the host, and not on a GPU."""
    rpc_ns = step.ns(waits_for_rpc(step.tables, step.ledger))
    collectives_ns = step.resources["communication"] - rpc_ns
    if step.on_gpu:
        collectives_ns = step.ns(take(roles(step.tables).is_collective, step.ledger.row, False))
    return {"collectives on the host": collectives_ns, "replies to RPC calls": rpc_ns}


def _gpu(step: StepFigures) -> str:
    if not step.on_gpu:
        elsewhere = (
            "The worker that sets this time ran nothing on a GPU. For the others, use trace.select(worker=…)."
        )
        return elsewhere if step.tables.is_work.any() else ""
    found = gpus(step.tables)
    names = ", ".join(sorted({gpu_name(step.tables.meta, gpu.device) or "" for gpu in found} - {""}))
    named = f" ({names})" if names else ""
    communicates_ns = step.resources["communication"] - sum(_host_waits_ns(step).values())
    idle_ns = step.wall_ns - step.resources["device"] - communicates_ns
    parts = [
        f"computes or copies for {step.amount(step.resources['device'])}",
        f"only communicates for {step.amount(communicates_ns)}" if communicates_ns else "",
    ]
    if step.gpus_per_worker <= 1:
        whose = "The slowest worker's" if len(found) > 1 else "The"
        idle = f"is idle for {step.amount(idle_ns)}" if idle_ns else ""
        return f"{whose} GPU{named} {listed([*parts, idle])}."
    devices = devices_frame(step.tables, per_step=True)
    mean = format_share(devices["idle_ns"].sum(), devices["span_ns"].sum())
    text = f"At least one of the {step.gpus_per_worker} GPUs{named} {listed(parts)}"
    text += f", and all are idle for {step.amount(idle_ns)}." if idle_ns else "."
    return text + (f" The mean GPU is idle for {mean} of the {step.noun}." if len(step.idle_reasons) else "")


def _data_and_collective_waits(step: StepFigures) -> str:
    waits = {"data": step.resources["data"], **_host_waits_ns(step)}
    parts = [
        f"{step.amount(ns)} for {what}" for what, ns in waits.items() if ns >= _LISTED_SHARE * step.wall_ns
    ]
    return f"The {step.noun} waits {listed(parts)}." if parts else ""


def _idle(step: StepFigures) -> str:
    idle_ns = step.ns(step.ledger.resource >= Resource.DATA)
    if not step.on_gpu or idle_ns < NOTABLE_SHARE * step.wall_ns or step.idle_reasons.empty:
        return ""
    whose = "GPUs'" if len(gpus(step.tables)) > 1 else "GPU's"
    main = step.idle_reasons[(step.idle_reasons >= 0.1)]
    parts = (f"{format_share(share, 1)} is {IDLE_REASONS[str(reason)]}" for reason, share in main.items())
    return f"Of the {whose} idle time, {listed(parts)}."


def _gpu_waits(step: StepFigures) -> str:
    tables, windows, waits = step.tables, mean_windows(step.tables), waiting_frame(step.tables)
    found = []
    if step.each and step.on_gpu:
        marks_ns = tables.steps.loc[windows["in_mean"], "dur_ns"].mean()
        if marks_ns < _RUNS_AHEAD_SHARE * step.wall_ns:
            share = format_share(marks_ns, step.wall_ns)
            what = (
                "it launches a whole step in"
                if tables.notes["steps_inferred"]
                else "its step marks last only"
            )
            whole = "the step's time" if tables.notes["steps_inferred"] else "a step"
            found.append(f"The host runs ahead of the GPU, so {what} {share} of {whole}.")
    if (ns := waits["wall_ns"].sum()) >= NOTABLE_SHARE * step.wall_ns:
        row, is_queue, most_ns = next(waits.itertuples(index=False))
        place = "at a full launch queue" if is_queue else f"in {event_label(tables, row)}"
        how_much = "" if len(waits) == 1 else "most of it " if most_ns > ns / 2 else "more than anywhere "
        found.append(f"The host spends {step.amount(ns)} waiting for the GPU, {how_much}{place}.")
    return " ".join(found)
