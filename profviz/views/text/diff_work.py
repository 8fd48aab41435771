"""A diff's sentences on how the work differs: the batch, dtypes, layout, settings, throughput and stages."""

import numpy as np

from profviz.queries.compare.trace_diff import TraceDiff
from profviz.queries.compare.work_differences import Difference
from profviz.queries.wording import listed
from profviz.tables.schema import Stage
from profviz.tables.units import format_ns, format_rate, format_share, listed_briefly
from profviz.time.step_stages import main_stage, step_stages
from profviz.views.text.step_summary import STEP_NOUNS

OTHER_INPUTS = {
    "dtypes": "inputs of other dtypes",
    "shapes": "inputs of other shapes",
    "strides": "inputs with other strides",
    "arguments": "other arguments",
}
# Ops with other inputs are mentioned if they take this share of a step.
_NOTABLE_SHARE = 0.1
# Each of these differences already accounts for ops that get these other inputs.
_EXPLAINS = {
    "batch": ("shapes", "strides", "arguments"),
    "dtype": ("dtypes", "strides", "arguments"),
    "autocast": ("dtypes", "strides", "arguments"),
    "layout": ("strides", "arguments"),
    "compile": tuple(OTHER_INPUTS),
    "cuda_graphs": tuple(OTHER_INPUTS),
}
_SWITCHES = {"autocast": "Autocast is", "compile": "torch.compile is", "cuda_graphs": "CUDA graphs are"}
_SETTING_NAMES = {
    "num_threads": "the number of threads",
    "torch_version": "torch",
    "cuda_runtime_version": "the CUDA runtime",
    "cpu_count": "the number of CPUs",
    "distributedInfo.world_size": "the number of ranks",
}
_MAX_SETTINGS = 4
_SAME_WORK_SHARE = 0.03


def work_sentences(diff: TraceDiff) -> list[str]:
    return [*difference_sentences(diff), _same_kernels(diff), _throughput(diff), _stages(diff)]


def difference_sentences(diff: TraceDiff) -> list[str]:
    settings = [
        f"{_SETTING_NAMES.get(one.name, one.name)} from {one.before} to {one.after}"
        for one in diff.differences
        if one.kind == "setting"
    ]
    return [
        *(_difference(one) for one in diff.differences if one.kind != "setting"),
        f"The set-up changed: {listed_briefly(settings, most=_MAX_SETTINGS)}." if settings else "",
        _other_inputs(diff),
    ]


def _difference(difference: Difference) -> str:
    kind, before, after, _, ratio = difference
    if kind in _SWITCHES:
        return f"{_SWITCHES[kind]} now {'on' if after else 'off'}."
    if kind != "batch":
        subject = "The main dtype" if kind == "dtype" else "The memory format of convolutions"
        return f"{subject} went from {before} to {after}."
    old, new = (
        ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in axes)
        for axes in (before, after)
    )
    text = f"The batch's shape changed, from [{old}] to [{new}]"
    if ratio is None or ratio == 1:
        return f"{text}."
    way = "larger" if ratio > 1 else "smaller"
    return f"{text}: the input is {format_rate(max(ratio, 1 / ratio))} times {way}."


def _other_inputs(diff: TraceDiff) -> str:
    explained = {name for one in diff.differences for name in _EXPLAINS.get(one.kind, ())}
    parts = [
        f"{format_share(share, 1)} of a step get {OTHER_INPUTS[name]}"
        for name, share in diff.changed_shares().items()
        if name not in explained and share >= _NOTABLE_SHARE
    ]
    return f"Ops that take {', and ops that take '.join(parts)}." if parts else ""


def whole_graphs_sentence(diff: TraceDiff) -> str:
    """If one side's graphs were recorded whole, only the GPU's busy and idle time can be compared."""
    if len({bool(run.recorded.notes["whole_graphs"]) for runs in diff.sides for run in runs}) < 2:
        return ""
    if all(one.kind != "cuda_graphs" for one in diff.differences):
        return ""
    wall = np.array([side.mean() for side in diff.run_totals("wall")])
    busy = np.array(
        [np.mean([run.resources[["device", "communication"]].sum() for run in runs]) for runs in diff.sides]
    )
    (old_idle, new_idle), (old, new) = map(format_ns, wall - busy), map(format_ns, busy)
    text = (
        f"Graphs only close the gaps between kernels: the GPU's idle time went from {old_idle} to {new_idle}."
    )
    if abs(busy[1] - busy[0]) > _SAME_WORK_SHARE * busy[0]:
        text += f" Its work went from {old} to {new}, so the kernels or the GPU's speed changed too."
    return (
        f"{text} The graphs were recorded whole. To compare their kernels, record with nsys profile "
        "--cuda-graph-trace=node."
    )


def _same_kernels(diff: TraceDiff) -> str:
    """Switching CUDA graphs on or off changes how kernels are launched, but need not change the kernels."""
    if all(one.kind != "cuda_graphs" for one in diff.differences) or not diff.runs_same_kernels:
        return ""
    old, new = (format_ns(side.mean()) for side in diff.run_totals("device"))
    return f"The same kernels run on both sides, and their time went from {old} to {new}."


def unrecorded_sentence(diff: TraceDiff) -> str:
    names = ["thread counts" if name == "threads" else name for name in diff.unrecorded]
    return f"{listed(names).capitalize()} are not recorded in every run, so they may differ." if names else ""


def _throughput(diff: TraceDiff) -> str:
    if diff.throughputs is None:
        return ""
    old, new = diff.throughputs
    rates = f"{format_rate(old.per_second)} to {format_rate(new.per_second)}"
    text = f"Throughput went from {rates} {new.unit} a second"
    if old.per_second and new.per_second != old.per_second:
        way = "more" if new.per_second > old.per_second else "fewer"
        text += f": {format_share(abs(new.per_second - old.per_second), old.per_second)} {way}"
    before, after = format_rate(old.per_step), format_rate(new.per_step)
    if before == after:
        return f"{text}."
    if new.unit == "tokens" and new.per_step < old.per_step:
        # With less padding, fewer tokens a second are a gain.
        return (
            f"A step had {before} tokens, and now has {after}. Those include any padding, so compare the "
            f"tokens a second ({rates}) only if the padding is alike."
        )
    return f"{text}. A step had {before} {new.unit}, and now has {after}."


def _stages(diff: TraceDiff) -> str:
    old, new = ({main_stage(run.tables) for run in runs} - {-1} for runs in diff.sides)
    before, after = (
        " and ".join(f"{STEP_NOUNS[Stage(one)]}s" for one in sorted(side)) for side in (old, new)
    )
    if old and new and old != new:
        return f"This compares {before} with {after}. To choose a stage, use trace.select(stage=…)."
    has_others = any((set(step_stages(run.tables)) - {-1}) - old - new for runs in diff.sides for run in runs)
    return (
        f"Only {before or after} are compared. For another stage, use trace.select(stage=…)."
        if has_others
        else ""
    )
