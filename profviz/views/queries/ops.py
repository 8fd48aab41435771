"""The Ops tab's queries. With `device` they are about kernels."""

from collections import Counter

import numpy as np

from profviz.analysis.ops import kernels_frame, ops_frame
from profviz.analysis.steps import mean_step
from profviz.tables.arrays import Ints, split_by, sum_by
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase
from profviz.views.text.labels import short_label
from profviz.views.wire import Answer, floats

_BINS = 48
_MAX_HISTOGRAMS = 1000


def table(tables: Tables, device: bool, per_step: bool) -> Answer:
    frame = kernels_frame(tables, per_step) if device else ops_frame(tables, per_step=per_step)
    names = frame.index.tolist()
    return {
        "names": names,
        "labels": _labels(names, device),
        "launchedBy": frame["op"].map(short_label, na_action="ignore").tolist() if device else None,
        "columns": {name: floats(frame[name]) for name in frame.select_dtypes("number")},
    }


def costliest(tables: Tables, device: bool, top: int) -> Answer:
    """The names with the most time of their own in the mean step, and that time by phase."""
    # An annotation's self time is the Python between its ops, which is no op to look into.
    wanted = tables.is_work if device else tables.column("is_call") & ~tables.of_kind(Kind.ANNOTATION)
    counted, steps = mean_step(tables, wanted, per_step=True)
    column, time = ("name", "dur_ns") if device else ("key", "call_self_ns")
    texts = tables.texts(column)
    cell = tables.column(column)[counted].astype(np.int64) * len(Phase) + tables.column("phase")[counted]
    ns = sum_by(cell, tables.column(time)[counted], len(texts) * len(Phase)).reshape(-1, len(Phase))
    order = [code for code in np.argsort(-ns.sum(axis=1), kind="stable")[:top].tolist() if ns[code].any()]
    return {
        "names": [texts[code] for code in order],
        "labels": _labels([texts[code] for code in order], device),
        "phaseNs": (ns[order] / (steps or 1)).tolist(),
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
