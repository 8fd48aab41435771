"""Restore the trace that `to_chrome` wrote. `tables.chrome_format` has the layout.

The spans in the file have the last word. If another tool has removed some, the rest keep their columns. If it
has added any, or damaged the tables, the file is read like any other tool's.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Ints, categorical
from profviz.arrays.pandas_versions import STR
from profviz.readers.assemble import assemble
from profviz.readers.typed_columns import Allocations, Coded, Lane
from profviz.tables.args import ArgsStore
from profviz.tables.chrome_format import (
    ATTRIBUTION_ARGS,
    EVENT_INPUTS,
    LINK_INPUTS,
    OF_ALL_EVENTS,
    ROW_ARG,
    SIDE_TABLES,
)
from profviz.tables.columns import as_declared
from profviz.tables.model import Tables
from profviz.tables.notes import FAULTS
from profviz.tables.reader_output import Assembled, renumbered
from profviz.tables.schema import HOW_DTYPE, KIND_DTYPE

_BATCH = 50_000
_MISFIT = (ValueError, TypeError, LookupError, OverflowError, msgspec.DecodeError)


class _Texts(msgspec.Struct):
    codes: list[int]
    texts: list[str]
    is_category: bool


class _Rows(msgspec.Struct):
    table: str
    columns: dict[str, list[int | bool] | _Texts]


def with_own_tables(read: Tables, records: list[bytes]) -> Tables:
    try:
        return _restored(read, _frames(records))
    except _MISFIT:
        return read.with_notes(own_tables_unused=1)


def own_snapshot(records: list[bytes], meta: dict[str, Any], source_name: str) -> Assembled | None:
    """The trace of a file without spans, if it was written from a memory snapshot."""
    with suppress(*_MISFIT):
        frames = _frames(records)
        # `assemble` gives the tables their empty events, and wants some allocation to do so.
        times = frames["memory"]["start_ns"].to_numpy()[:1]
        placeholder = Allocations(Coded(0, [Lane("cpu", "", "")]), times, times)
        tables, arrows = assemble(source_name, allocations=placeholder, meta=meta)
        return Assembled(_with_side_tables(tables, tables, frames, is_whole=False), arrows)
    return None


def _frames(records: list[bytes]) -> dict[str, pd.DataFrame]:
    parts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        rows = msgspec.json.decode(record, type=_Rows)
        for name, values in rows.columns.items():
            parts[rows.table][name].append(values if isinstance(values, _Texts) else np.array(values))
    return {
        table: pd.DataFrame({name: _column(batches) for name, batches in columns.items()})
        for table, columns in parts.items()
    }


def _column(batches: list[Any]) -> Any:
    if not any(isinstance(batch, _Texts) for batch in batches):
        return np.concatenate(batches)
    column = pd.api.types.union_categoricals(
        [categorical(np.array(batch.codes, dtype=np.int64), batch.texts) for batch in batches],
        sort_categories=True,
    )
    return column if batches[0].is_category else column.astype(STR)


def _own_args(read: Tables) -> tuple[Ints, ArgsStore]:
    """Each span's row in the written trace, and its arguments without those that the writer added."""
    ids: list[int] = []

    def without_added(text: bytes) -> dict[str, msgspec.Raw]:
        args = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        ids.append(int(bytes(args.pop(ROW_ARG))))
        return {key: value for key, value in args.items() if key not in ATTRIBUTION_ARGS}

    rows = read.column("args_row")
    texts = (one for at in range(0, len(rows), _BATCH) for one in read.args.texts(rows[at : at + _BATCH]))
    store = ArgsStore.of(map(without_added, texts))
    return np.array(ids, dtype=np.int64), store


def _restored(read: Tables, frames: dict[str, pd.DataFrame]) -> Tables:
    written, (ids, args) = frames["events"], _own_args(read)
    order = np.argsort(ids)
    ids, spans = ids[order], read.events.iloc[order].reset_index(drop=True).rename_axis("id")
    is_sorted = (np.diff(ids) > 0).all() and spans["start_ns"].is_monotonic_increasing
    if not is_sorted or ids[0] < 0:
        raise ValueError("spans were added or moved")
    is_whole = len(ids) == len(written) and "step" in written
    written = written[written.columns.intersection(EVENT_INPUTS)]
    written = written if is_whole else written.drop(columns="step", errors="ignore")
    tables = renumbered(
        Tables(written.assign(kind=written["kind"].astype(STR).astype(KIND_DTYPE)), args, {}), ids
    )
    # `assemble` started the clock at the first span. The tables are on the clock of the file.
    spans["start_ns"] += read.meta["origin_ns"] - int(read.meta["baseTimeNanoseconds"])
    tables = tables.with_columns(
        **{name: spans[name].array for name in ("name", "key", "start_ns", "dur_ns", "is_async")},
        args_row=order.astype(np.int32),
    )
    tables = tables.with_columns(**as_declared(tables.events, set(EVENT_INPUTS) - {"step"}))
    return _checked(_with_side_tables(tables, read, frames, is_whole))


def _with_side_tables(
    tables: Tables, read: Tables, frames: dict[str, pd.DataFrame], is_whole: bool
) -> Tables:
    names = [name for name in SIDE_TABLES if name in frames and (is_whole or name not in OF_ALL_EVENTS)]
    notes = Counter(dict(frames["notes"].to_numpy()) if "notes" in frames else {})
    notes.update({kind: count for kind, count in read.notes.items() if kind in FAULTS})
    return replace(
        tables,
        meta=read.meta | {"origin_ns": int(read.meta["baseTimeNanoseconds"])},
        notes=notes,
        **{name: _typed(name, frames[name], getattr(tables, name)) for name in names},  # type: ignore[arg-type]
    )


def _typed(name: str, frame: pd.DataFrame, empty: pd.DataFrame) -> pd.DataFrame:
    if missing := set(empty.columns) - set(frame.columns):
        raise KeyError(missing)
    if name == "links":
        return (
            frame[LINK_INPUTS]
            .astype(dict.fromkeys(LINK_INPUTS, "int64") | {"how": STR})
            .astype({"how": HOW_DTYPE})
        )
    return frame.astype({column: dtype for column, dtype in empty.dtypes.items() if dtype.kind in "ib"})


def _checked(tables: Tables) -> Tables:
    """The analysis follows ids from event to event, so they must exist and must not form a ring."""
    ids = [tables.links.filter(regex="_id$").to_numpy(), tables.steps["mark_id"].to_numpy()]
    is_ring = any((nearest(up, up < 0) < 0).any() for up in (tables.cause, tables.column("holder_id")))
    if is_ring or (tables.column("kind") < 0).any() or any((one >= len(tables)).any() for one in ids):
        raise ValueError("the tables don't fit the spans")
    return tables
