"""The summary's sentences on the costliest kernels, ops, Python functions and modules."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import group_numbers, sum_by, take
from profviz.queries.event_labels import event_label
from profviz.queries.modules.folding import fold_costs, folds
from profviz.queries.modules.module_times import compiled_modules, modules_in_graphs
from profviz.queries.rankings.host import host_costs
from profviz.queries.rankings.kernels_and_modules import device_costs, hidden_kernel
from profviz.queries.steps import wall_frame
from profviz.queries.wording import listed
from profviz.tables.model import Tables
from profviz.tables.naming.labels import call_label, module_among, short_label
from profviz.tables.schema import CATEGORIES, GraphPart, Kind, Resource
from profviz.tables.units import format_ns, format_share
from profviz.tables.vocabulary.runtime import GRAPH_LAUNCH, WHOLE_GRAPH
from profviz.time.mean_step import mean_ledger
from profviz.views.text.step_summary import NOTABLE_SHARE, StepFigures, shares

# If modules account for less than this share of the time, the summary says so.
_MIN_COVERAGE = 0.7
_NAMED_FUNCTIONS = 3
_DOMINANT_SHARE, _MOST_OF_LINE = 0.25, 0.8
_ACTIVITIES = {
    "ops": "in ops",
    "python": "in Python",
    "unseen": "between ops",
    "compiling": "compiling",
    "gpu_wait": "waiting for the GPU",
    "thread_wait": "waiting for other threads",
    "gc": "collecting garbage",
    "profiler": "stalled by the profiler",
}

_SEE_INSIDE_GRAPHS = (
    "Each launch was recorded whole. To see its kernels, record with nsys profile --cuda-graph-trace=node."
)


def cost_sentences(step: StepFigures) -> list[str]:
    """Sentences on the costliest work. Host work comes first if it takes more of the step than GPU work."""
    if not step.wall_ns:
        return []
    host, device = _host(step), _device(step)
    on_host = step.resources["host"] > step.resources["device"]
    return [*(host + device if on_host else device + host), _module(step)]


def _categories(step: StepFigures, resource: str) -> pd.Series:
    ns = wall_frame(step.tables, ["resource", "category"], per_step=True)["wall_ns"].reset_index()
    return ns[(ns["resource"] == resource) & ns["category"].isin(CATEGORIES)].set_index("category")["wall_ns"]


def _device(step: StepFigures) -> list[str]:
    tables, ledger, costs = step.tables, step.ledger, device_costs(step.tables, Resource.DEVICE)
    if costs.empty:
        return []
    categories = _categories(step, "device")
    whole_ns = categories.sum()
    row, ns = int(costs["row"].iloc[0]), costs["wall_ns"].iloc[0]
    whole_graphs_ns = step.ns(
        take(tables.named(WHOLE_GRAPH), ledger.row, False) & (ledger.resource == Resource.DEVICE)
    )
    if 2 * whole_graphs_ns > whole_ns:
        return [
            f"CUDA graphs are {format_share(whole_graphs_ns, whole_ns)} of the GPU's work.",
            _SEE_INSIDE_GRAPHS,
        ]
    is_replayed = take(tables.named(GRAPH_LAUNCH), tables.cause, False)
    op, label = tables.launching_op[row], event_label(tables, row)
    origin = ", in a CUDA graph" if is_replayed[row] else ""
    is_op = op >= 0 and (
        tables.column("kind")[op] == Kind.OP or tables.column("graph_part")[op] == GraphPart.CALL
    )
    # A host op that launches a whole CUDA graph says nothing about this kernel, so don't name it.
    if is_op and event_label(tables, op) != label and not (is_replayed[row] and tables.is_host[op]):
        same_kernel = ledger.row[take(tables.column("name"), ledger.row) == tables.column("name")[row]]
        by_others = take(tables.column("key"), tables.launching_op[same_kernel]) != tables.column("key")[op]
        origin = f", {'mostly ' if by_others.any() else ''}launched by {event_label(tables, op)}"
        origin += " in a CUDA graph" if is_replayed[row] else ""
    is_hidden = is_replayed & (tables.column("captured_phase") < 0)
    replayed_ns = step.ns(take(is_hidden, ledger.row, False) & (ledger.resource == Resource.DEVICE))
    work = "The GPU's work" + (", apart from communication," if step.resources["communication"] else "")
    largest = f"{format_ns(ns)}{step.each}, {format_share(ns, whole_ns)} of that work"
    replayed = f"CUDA graphs replay {format_share(replayed_ns, whole_ns)} of that work"
    return [
        f"{work} by category: {shares(categories)}.",
        f"The GPU spends most on {label}{origin}: {largest}.",
        _overlapping(step, row),
        f"{replayed}, and hide each kernel's op and layer. {_how_to_see_replays(tables)}"
        if replayed_ns >= NOTABLE_SHARE * whole_ns
        else "",
    ]


def _overlapping(step: StepFigures, named: int) -> str:
    """If another kernel than the one `named` runs longer, and other kernels hide part of it, say which."""
    if (longest := hidden_kernel(step.tables, named)) is None:
        return ""
    row, ns = longest
    op = step.tables.launching_op[row]
    origin = f", launched by {event_label(step.tables, op)}," if op >= 0 else ""
    return (
        f"Where kernels overlap, those figures count the last to start. In full, "
        f"{event_label(step.tables, row)}{origin} runs longest: {format_ns(ns)}{step.each}."
    )


def _how_to_see_replays(tables: Tables) -> str:
    if tables.notes["whole_graphs"]:
        return _SEE_INSIDE_GRAPHS
    if tables.notes["capture_unsure"]:
        return "Their capture does not show for sure which launch each kernel is of."
    if tables.notes["capture_unmatched"]:
        return "No capture matches their kernels in number and in name."
    return (
        "To see those, also profile the step that captures them, and use pv.load(replay, capture=that_trace)."
    )


def _host(step: StepFigures) -> list[str]:
    tables, costs = step.tables, host_costs(step.tables)
    sums = costs.groupby("activity")["wall_ns"].sum().sort_values(ascending=False, kind="stable")
    # In a filtered trace, measure against the time of the events kept, which may be a small part of the step.
    least_ns = NOTABLE_SHARE * (step.wall_ns - step.left_out_ns)
    sums = sums[(sums >= least_ns) & (sums > 0)]
    # The host isn't to blame for time in which the GPU is idle although it has work queued.
    caused = step.idle_reasons.drop(["unknown", "stream_wait"], errors="ignore").sum()
    is_minor = len(step.idle_reasons) > 0 and (caused < 0.5 or caused * step.resources["host"] < 2 * least_ns)
    if sums.empty or is_minor:
        return []
    if (
        step.on_gpu
        and not tables.is_selection
        and not tables.of_kind(Kind.OP, Kind.PYTHON).any()
        and "unseen" in sums
    ):
        return [
            f"The trace has no ops, so what the host does for {step.amount(sums['unseen'])} is unknown. "
            + (
                "Run the steps under torch.autograd.profiler.emit_nvtx()."
                if "nsight_schema" in tables.meta
                else "Record with ProfilerActivity.CPU too."
            )
        ]
    spent = listed(f"{step.amount(ns)} {_ACTIVITIES[str(activity)]}" for activity, ns in sums.items())
    idle = "no GPU works" if step.gpus_per_worker > 1 else "the GPU is idle"
    found = [f"While {idle}, the host spends {spent}." if step.on_gpu else f"The host spends {spent}."]
    for activity in sums.index:
        own = costs[costs["activity"] == activity]
        row, ns = int(own["row"].iloc[0]), own["wall_ns"].iloc[0]
        if activity == "compiling":
            found.append(
                f"The costliest part of compiling is {event_label(tables, row)}, with {step.amount(ns)}."
            )
        elif activity == "ops":
            found.append(
                f"The costliest call on the host is {event_label(tables, row)}, with {step.amount(ns)}"
                f"{_main_line(step, row, ns)}."
            )
            categories = _categories(step, "host")
            # An op's host time measures its computation only in a CPU run. In a GPU run it is launch cost.
            if (
                not step.on_gpu
                and tables.device_measured
                and categories.drop("other", errors="ignore").sum() >= least_ns
            ):
                found.append(
                    f"Ops by category, as shares of the {step.noun}: {shares(categories, step.wall_ns)}."
                )
        elif activity == "python" and ns >= least_ns:
            top = own.head(_NAMED_FUNCTIONS)
            top = top[top["wall_ns"] >= least_ns]
            parts = (
                f"{_function(step, one)} with {step.amount(part)}"
                for one, part in zip(top["row"], top["wall_ns"], strict=True)
            )
            found.append(f"The costliest Python is {listed(parts)}.")
        elif activity == "unseen" and row >= 0 and ns >= least_ns:
            found.append(
                f"Between ops, {step.amount(ns)} is directly in the range {event_label(tables, row)}."
            )
    return found


def _function(step: StepFigures, row: int) -> str:
    """The label of a Python function. For a built-in, add the user's line that called it."""
    name, source = (step.tables.events[column].iloc[row] for column in ("name", "source"))
    label = event_label(step.tables, row)
    if not isinstance(source, str) or not name.startswith("<built-in"):
        return label
    return f"{label} in {call_label(source, step.tables.column('line')[row])}"


def _has_usual_shapes(tables: Tables, paths: set[str]) -> bool:
    """Whether the other instances of these modules' group run ops on the same shapes, as far as is known."""
    is_own, group, shapes = (
        tables.where("module", paths.__contains__),
        *map(tables.column, ("module_group", "shapes")),
    )
    is_peer = np.isin(group, group[is_own]) & ~is_own
    return bool(np.isin(shapes[is_own & (shapes >= 0)], shapes[is_peer]).all())


def _module(step: StepFigures) -> str:
    tables = step.tables
    (costs, on_device), folded = fold_costs(tables), folds(tables)
    if costs.empty:
        return ""
    node, own = int(costs.index[0]), costs.iloc[0]
    where, whole = ("device time", "the GPU's work") if on_device else ("time", f"the {step.noun}")
    covered_ns, whole_ns = costs.to_numpy().sum(), step.resources["device"] if on_device else step.wall_ns
    times = " and ".join(f"{format_ns(ns)} {phase}" for phase, ns in own.items() if ns) + step.each
    members = {tables.texts("module")[module] for module in np.flatnonzero(folded.of_module == node)}
    if len(members) > 1:
        label = short_label(folded.labels(distinct=True)[node])
        of_all = f"of {format_ns(whole_ns)} of {'device' if on_device else 'wall'} time"
        sentences = [f"The modules with the most {where} of their own are {label}: {times}, {of_all}."]
    else:
        label = module_among(folded.paths[node], tables.texts("module"))
        sentences = [f"The module with the most {where} of its own is {label}: {times}."]
    if not np.isnan(ratio := folded.odd_ratio[node]):
        others = "others like it" if _has_usual_shapes(tables, members) else "others, which have other shapes"
        sentences.append(f"That is {ratio:,.0f} times as much as the {others}.")
    prefixes = tuple(f"{one}." for one in members)
    is_seen = any(f"{path}.".startswith(prefixes) for path in modules_in_graphs(tables))
    is_fusing = tables.where("module", members.__contains__) & (tables.column("fused") >= 0)
    if is_fusing.any():
        sentences.append(
            f"That includes kernels that fuse several of {'their' if len(members) > 1 else 'its'} modules."
        )
    elif members & compiled_modules(tables) and not is_seen:
        subject, owner = ("They are", "their") if len(members) > 1 else ("It is", "its")
        sentences.append(f"{subject} compiled, so that includes the modules in {owner} graph.")
        if tables.notes["compiled_before"]:
            sentences.append("To see them, call torch.compiler.reset() before pv.record.")
    if covered_ns < _MIN_COVERAGE * whole_ns and not step.left_out_ns:
        sentences.append(f"Modules cover only {format_share(covered_ns, whole_ns)} of {whole}.")
    return " ".join(sentences)


def _main_line(step: StepFigures, row: int, ns: float) -> str:
    """If an op takes much of a CPU's step, name the line that has most of that and does little else."""
    if step.on_gpu or ns < _DOMINANT_SHARE * step.wall_ns:
        return ""
    tables, ledger = step.tables, mean_ledger(step.tables)
    site, first = group_numbers(*(take(tables.column(name), ledger.row) for name in ("source", "line")))
    is_own = take(tables.column("key") == tables.column("key")[row], ledger.row, False)
    own_ns, all_ns = (sum_by(site, ledger.dur_ns * chosen, len(first)) for chosen in (is_own, True))
    top = own_ns.argmax()
    source, line = tables.events[["source", "line"]].iloc[ledger.row[first[top]]]
    if (
        ledger.row[first[top]] < 0
        or line < 0
        or 2 * own_ns[top] <= own_ns.sum()
        or own_ns[top] < _MOST_OF_LINE * all_ns[top]
    ):
        return ""
    return f", {format_share(own_ns[top], own_ns.sum())} of it from {call_label(source, line)}"
