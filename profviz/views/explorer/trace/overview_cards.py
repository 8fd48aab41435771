"""The Overview tab's rankings of modules, Python functions, ops and kernels, with the events behind each."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, Mask, mask_of, take
from profviz.queries.event_labels import distinct_label, event_label
from profviz.queries.fallbacks import fallbacks_frame
from profviz.queries.modules.folding import fold_costs, folds, search_names
from profviz.queries.rankings.host import WAITING, call_costs, host_costs
from profviz.queries.rankings.kernels_and_modules import device_costs
from profviz.queries.steps import mean_resources
from profviz.tables.model import Tables
from profviz.tables.naming.labels import place_in_code, short_label
from profviz.tables.schema import PHASES, Kind, Phase, Resource
from profviz.tables.units import format_share
from profviz.time.gpu_waits import host_waits
from profviz.time.mean_step import mean_ledger, mean_step_events, slowest_worker_events
from profviz.views.explorer.serialization import Table, floats
from profviz.views.explorer.trace.split_trace import SplitTrace

_TOP = 6
_MIN_PYTHON_SHARE = 0.25


def cards(trace: SplitTrace, tables: Tables) -> Table:
    """`tables` is the trace without the profiler's overhead, or a sample of it."""
    found = {
        "modules": _top_modules(tables),
        "python": _costliest_python(tables),
        "ops": _costliest_calls(tables),
        "kernels": _costliest_work(tables) if tables.is_work.any() else None,
    }
    for card in filter(None, found.values()):
        ids = (tables.ids_of(_longest_first(tables, chosen)) for chosen in card.pop("events"))
        card["evidence"] = trace.evidence(map(trace.tables.rows_of, ids))
    fallbacks = [
        one | {"source": place_in_code(one["source"], -1) if isinstance(one["source"], str) else None}
        for one in fallbacks_frame(tables, per_step=True).head(_TOP).to_dict("records")
    ]
    return found | {"fallbacks": fallbacks}


def _longest_first(tables: Tables, chosen: Mask) -> Ints:
    """The events of a mask in their order, but with the longest in front."""
    rows = np.flatnonzero(chosen)
    longest = tables.column("dur_ns")[rows].argmax() if len(rows) else 0
    return np.append(rows[longest : longest + 1], np.delete(rows, longest) if len(rows) else rows)


def _charged(tables: Tables, *resources: Resource) -> Mask:
    """The events that have some of the mean step's time on these resources."""
    ledger = mean_ledger(tables)
    return mask_of(ledger.row[np.isin(ledger.resource, resources)], len(tables))


def _costliest_calls(tables: Tables) -> Table:
    """The host calls with the most self time in the mean step, split by phase."""
    # Skip annotations, because their self time is only the Python between their ops.
    calls = tables.column("is_call") & ~tables.of_kind(Kind.ANNOTATION)
    costs, keys = call_costs(tables, calls).head(_TOP), tables.events["key"]
    waits = (host_waits(tables).ns > 0) & slowest_worker_events(tables)
    calls &= mean_step_events(tables)
    category = tables.column("category")
    return {
        "category": [-1 if key == WAITING else category[(keys == key).argmax()] for key in costs.index],
        "names": list(costs.index),
        "events": [waits if key == WAITING else calls & (keys == key).to_numpy() for key in costs.index],
        "labels": list(map(short_label, costs.index)),
        "phaseNs": costs.to_numpy().tolist(),
    }


def python_costs(tables: Tables) -> pd.DataFrame:
    return host_costs(tables).query("activity == 'python'")


def _costliest_python(tables: Tables) -> Table | None:
    """The costliest Python functions, or None unless Python takes a large share of the step."""
    costs = python_costs(tables)
    if costs["wall_ns"].sum() <= _MIN_PYTHON_SHARE * mean_resources(tables).sum():
        return None
    top, key = costs[costs["row"] >= 0].head(_TOP), tables.column("key")
    return {
        "names": tables.events["key"].iloc[top["row"].to_numpy()].tolist(),
        "labels": [event_label(tables, row) for row in top["row"]],
        "ns": floats(top["wall_ns"]),
        "events": [(key == key[row]) & slowest_worker_events(tables) for row in top["row"]],
    }


def _costliest_work(tables: Tables) -> Table:
    """The device work with the most wall time in the mean step, and that time by phase."""
    costs = device_costs(tables, Resource.DEVICE, Resource.COMMUNICATION).head(_TOP)
    names = tables.events["name"].iloc[costs["row"].to_numpy()].tolist()
    ran = tables.is_work & _charged(tables, Resource.DEVICE, Resource.COMMUNICATION)
    return {
        "names": names,
        "category": tables.column("category")[costs["row"].to_numpy()].tolist(),
        "labels": [distinct_label(tables, name, Kind.KERNEL) for name in names],
        "phaseNs": costs[PHASES].to_numpy().tolist(),
        "events": [ran & (tables.column("name") == tables.column("name")[row]) for row in costs["row"]],
    }


def _top_modules(tables: Tables) -> Table:
    """The costliest modules by self time. By total time, the root and its containers would fill the list."""
    (costs, on_device), folded, searched = fold_costs(tables), folds(tables), search_names(tables)
    top, labels = costs.head(_TOP), folded.labels(distinct=True)
    resources, covered_ns = mean_resources(tables), costs.to_numpy().sum()
    whole_ns, whole = (resources["device"], "the GPU's work") if on_device else (resources.sum(), "the time")
    counted = _charged(tables, *([Resource.DEVICE] if on_device else Resource))
    counted &= np.isin(tables.column("phase"), (Phase.FORWARD, Phase.BACKWARD))
    is_partial = covered_ns < 0.5 * whole_ns
    return {
        "remark": f"Modules cover only {format_share(covered_ns, whole_ns)} of {whole}."
        if is_partial
        else None,
        "onDevice": on_device,
        "paths": [folded.paths[node] for node in top.index],
        "labels": [labels[node] for node in top.index],
        "members": [
            [searched[one] for one in np.flatnonzero(folded.of_module == node)] for node in top.index
        ],
        "events": [counted & (take(folded.of_module, tables.column("module")) == node) for node in top.index],
        "oddRatio": folded.odd_ratio[top.index],
        "forwardNs": floats(top["forward"]),
        "backwardNs": floats(top["backward"]),
    }
