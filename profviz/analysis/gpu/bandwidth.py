"""How fast bytes moved, in copies and in collectives."""

import re
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from profviz.analysis.collectives import bytes_of, count_of, input_bytes, is_collective, known_name
from profviz.analysis.gpu.efficiency import rate
from profviz.analysis.steps import mean_step
from profviz.tables.args import parse_json
from profviz.tables.arrays import Ints, Mask, group_numbers, nullable, sum_by, take
from profviz.tables.forest import closest
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.runtime import DEVICE_COLLECTIVE_LABEL, HOST_COLLECTIVE

_LABELS = ["worker", "device", "kind", "name", "group_size"]
_BUS_PASSES = {"all_reduce": 2} | dict.fromkeys(
    ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"), 1
)
_NO_VALUE = msgspec.Raw(b"null")


class _Copy(msgspec.Struct):
    moved: Any = msgspec.field(name="bytes", default=None)
    size: Any = None


class _Collective(msgspec.Struct):
    name: msgspec.Raw = msgspec.field(name="Collective name", default=_NO_VALUE)
    dtype: msgspec.Raw = _NO_VALUE
    sent: msgspec.Raw = msgspec.field(name="In msg nelems", default=_NO_VALUE)
    received: msgspec.Raw = msgspec.field(name="Out msg nelems", default=_NO_VALUE)
    group_size: msgspec.Raw = msgspec.field(name="Group size", default=_NO_VALUE)
    shapes: msgspec.Raw = msgspec.field(name="Input Dims", default=_NO_VALUE)
    types: msgspec.Raw = msgspec.field(name="Input type", default=_NO_VALUE)


def bandwidth_frame(tables: Tables, per_step: bool = False) -> pd.DataFrame:
    """One row for each device and sort of copy or collective, the most time first."""
    counted, steps = mean_step(tables, np.ones(len(tables), dtype=bool), per_step)
    copies = np.flatnonzero(tables.of_kind(Kind.MEMCPY) & counted)
    sources, time_ns = _collective_sources(tables, counted)
    # One read for both, since unpacking the arguments takes most of the time.
    texts = _texts(tables, np.concatenate([copies, sources.ravel()]))
    parts = [
        _copies(tables, copies, texts[: len(copies)]),
        _collectives(tables, sources, time_ns, texts[len(copies) :]),
    ]
    calls = pd.concat(parts, ignore_index=True)
    known = calls["bytes"] >= 0
    calls = calls.assign(
        calls=1, unknown_calls=~known, bytes=calls["bytes"] * known, known_ns=calls["time_ns"] * known
    )
    sums = calls.groupby(_LABELS, sort=False).sum().reset_index()
    speed = rate(sums["bytes"].to_numpy(), sums["known_ns"].to_numpy())
    frame = sums[[*_LABELS, "calls", "unknown_calls", "time_ns"]].assign(
        group_size=nullable(sums["group_size"].to_numpy(), sums["group_size"].to_numpy() < 1),
        bytes=nullable(sums["bytes"].to_numpy(), (sums["unknown_calls"] == sums["calls"]).to_numpy()),
        gb_per_s=speed,
        bus_gb_per_s=speed * np.array([*map(_bus_factor, sums["name"], sums["group_size"])], dtype=float),
    )
    if steps is not None:
        frame = frame.assign(
            **{name: frame[name] / steps for name in ("calls", "unknown_calls", "time_ns", "bytes")}
        )
    return frame.sort_values("time_ns", ascending=False, kind="stable", ignore_index=True)


def _copies(tables: Tables, rows: Ints, texts: list[bytes]) -> pd.DataFrame:
    moved = np.array([count_of(args.moved) for args in _decoded(texts, _Copy)], dtype=np.int64)
    # Some ROCm files have the size only on the call.
    lacking = np.flatnonzero((moved < 0) & (tables.cause[rows] >= 0))
    lacking = lacking[tables.named(r"\w+Memcpy")[tables.cause[rows[lacking]]]]
    moved[lacking] = [
        count_of(args.size) for args in _decoded(_texts(tables, tables.cause[rows[lacking]]), _Copy)
    ]
    names = tables.events["name"].iloc[rows].to_numpy()
    return _calls(tables, rows, "copy", names, np.full(len(rows), -1), moved, tables.column("dur_ns")[rows])


def _collective_sources(tables: Tables, counted: Mask) -> tuple[Ints, Ints]:
    """Each collective's time, after the rows that may describe it: itself, and two ops around its launch.

    A call may launch several kernels, and torch repeats its size on each, so they count together.
    """
    rows = np.flatnonzero(is_collective(tables) & counted)
    launch = np.where(tables.is_host[rows], -1, tables.cause[rows])
    comms, label = (
        closest(tables.caller, tables.named(pattern), launch)
        for pattern in ("record_param_comms$", DEVICE_COLLECTIVE_LABEL)
    )
    group, first = group_numbers(np.select([label >= 0, comms >= 0], [label, comms], rows))
    return np.column_stack([rows, comms, label])[first], sum_by(
        group, tables.column("dur_ns")[rows], len(first)
    )


def _collectives(tables: Tables, sources: Ints, time_ns: Ints, texts: list[bytes]) -> pd.DataFrame:
    keys, key = [*tables.texts("key"), ""], take(tables.column("key"), sources.ravel()).tolist()
    width = sources.shape[1]
    facts = [
        (keys[code], *map(bytes, msgspec.structs.astuple(args)))
        for code, args in zip(key, _decoded(texts, _Collective), strict=True)
    ]
    calls = [tuple(facts[at : at + width]) for at in range(0, len(facts), width)]
    described = {call: _describe(call) for call in set(calls)}
    name, group_size, moved = ([described[call][field] for call in calls] for field in range(3))
    return _calls(tables, sources[:, 0], "collective", name, group_size, moved, time_ns)


def _describe(sources: tuple[tuple[Any, ...], ...]) -> tuple[str, int, int]:
    """The name, group size and bytes of a collective, from its kernel and the ops around its launch."""
    parsed = [(key, *(parse_json(text) for text in texts)) for key, *texts in sources]
    for _, name, dtype, sent, received, group_size, _, _ in parsed:
        if isinstance(name, str):
            count = max(count_of(sent), count_of(received))
            return _plain_name(name), count_of(group_size), bytes_of(count, dtype)
    for key, *_, shapes, types in parsed:
        if re.match(f"{DEVICE_COLLECTIVE_LABEL}|{HOST_COLLECTIVE}", key):
            name = _plain_name(key.partition(":")[2])
            # What a gather receives depends on the size of its group, which is not known here.
            return name, -1, -1 if "gather" in name else input_bytes(shapes, types)
    return _plain_name(parsed[0][0]), -1, -1


def _plain_name(name: str) -> str:
    return known_name(name) or name


def _bus_factor(name: str, group_size: int) -> float:
    """What crosses a rank's link per byte of the message, so that sizes of group compare (as nccl-tests)."""
    if group_size < 2:
        return np.nan
    return _BUS_PASSES[name] * (group_size - 1) / group_size if name in _BUS_PASSES else 1.0


def _texts(tables: Tables, rows: Ints) -> list[bytes]:
    return tables.args.texts(take(tables.column("args_row"), rows))


def _decoded(texts: list[bytes], fields: type[Any]) -> list[Any]:
    objects = b",".join(text if text.startswith(b"{") else b"{}" for text in texts)
    found: list[Any] = msgspec.json.decode(b"[" + objects + b"]", type=list[fields])  # type: ignore[valid-type]
    return found


def _calls(
    tables: Tables, rows: Ints, kind: str, name: Any, group_size: Any, moved: Any, time_ns: Ints
) -> pd.DataFrame:
    where = tables.events[["worker", "device"]].iloc[rows]
    calls = where.assign(kind=kind, name=name, group_size=group_size, bytes=moved, time_ns=time_ns)
    return calls.astype(dict.fromkeys(calls.columns, "int64") | dict.fromkeys(_LABELS[:-1], "str"))
