"""The Ops tab's queries. With `device` they are about kernels."""

from collections import Counter

import numpy as np

from profviz.analysis.gpu.kernels import kernels_frame
from profviz.analysis.ops import ops_frame
from profviz.analysis.wall.costs import device_costs
from profviz.analysis.wall.host_costs import WAITING, call_costs
from profviz.tables.arrays import Ints, split_by
from profviz.tables.model import Tables
from profviz.tables.schema import PHASES, Kind, Resource
from profviz.views.explorer.wire import Answer, floats
from profviz.views.text.labels import short_label

_BINS = 48
_MAX_HISTOGRAMS = 1000


def table(tables: Tables, device: bool, per_step: bool) -> Answer:
    frame = kernels_frame(tables, per_step=per_step) if device else ops_frame(tables, per_step=per_step)
    names = frame.index.tolist()
    return {
        "names": names,
        "labels": _labels(names, device),
        "launchedBy": frame["op"].map(short_label, na_action="ignore").tolist() if device else None,
        "columns": {name: floats(frame[name]) for name in frame.select_dtypes("number")},
    }


def costliest_calls(tables: Tables, top: int) -> Answer:
    """The host's calls with the most time of their own in the mean step, and that time by phase."""
    # An annotation's self time is the Python between its ops, which is no op to look into.
    costs, waited_in = call_costs(tables, tables.column("is_call") & ~tables.of_kind(Kind.ANNOTATION))
    costs = costs.head(top)
    return {
        "names": [waited_in if key == WAITING else key for key in costs.index],
        "labels": _labels(costs.index.tolist(), device=False),
        "phaseNs": costs.to_numpy().tolist(),
    }


def costliest_work(tables: Tables, top: int) -> Answer:
    """The device work with the most wall time in the mean step, and that time by phase."""
    costs = device_costs(tables, Resource.DEVICE, Resource.COMMUNICATION).head(top)
    names = tables.events["name"].iloc[costs["row"].to_numpy()].tolist()
    return {
        "names": names,
        "labels": _labels(names, device=True),
        "phaseNs": costs[PHASES].to_numpy().tolist(),
    }


def _labels(names: list[str], device: bool) -> list[str]:
    """The instances of one C++ template shorten alike, so they are numbered."""
    seen: Counter[str] = Counter()
    labels = []
    for name in names:
        label = short_label(name, Kind.KERNEL if device else Kind.OP)
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels


def rows(tables: Tables, key: str, device: bool) -> Ints:
    counted = tables.is_work if device else tables.column("is_call")
    return np.flatnonzero(counted & tables.where("name" if device else "key", key.__eq__))


def spread(tables: Tables, selection: Ints, device: bool) -> Answer:
    """The durations of all calls of the selected op."""
    column = "name" if device else "key"
    selected = selection[
        (tables.is_work if device else tables.of_kind(Kind.OP, Kind.ANNOTATION, Kind.RUNTIME))[selection]
    ]
    names = tables.events[column].iloc[selected].unique().tolist()
    calls = rows(tables, names[0], device) if len(names) == 1 else selected[:0]
    return {
        "selected": names,
        "histogram": _histogram(tables, calls, names[0], device) if len(calls) else None,
    }


def histograms(tables: Tables, device: bool) -> list[tuple[str, Answer]]:
    """Those of the costliest names, for a report."""
    column = "name" if device else "key"
    code, texts = tables.column(column), tables.texts(column)
    groups = split_by(code, np.flatnonzero(tables.is_work if device else tables.column("is_call")))
    groups.sort(key=lambda calls: -tables.column("dur_ns")[calls].sum())
    named = [(texts[code[calls[0]]], calls) for calls in groups[:_MAX_HISTOGRAMS]]
    return [(name, _histogram(tables, calls, name, device)) for name, calls in named]


def _histogram(tables: Tables, calls: Ints, name: str, device: bool) -> Answer:
    """In bins of equal ratio."""
    dur_ns = tables.column("dur_ns")[calls]
    low, high = max(dur_ns.min(), 1), max(dur_ns.max(), 1)
    ends_ns = [low / 1.05, high * 1.05]
    bins = np.searchsorted(np.geomspace(ends_ns[0], ends_ns[1], _BINS + 1), dur_ns.clip(low), "right") - 1
    slowest = np.full(_BINS, -1, dtype=np.int32)
    by_duration = np.argsort(dur_ns, kind="stable")
    slowest[bins[by_duration]] = tables.ids_of(calls[by_duration])
    return {
        "label": short_label(name, Kind.KERNEL if device else Kind.OP),
        "endsNs": ends_ns,
        "counts": np.bincount(bins, minlength=_BINS).astype(np.int32),
        "slowestId": slowest,
        "medianNs": np.median(dur_ns),
        "p95Ns": np.quantile(dur_ns, 0.95),
    }
