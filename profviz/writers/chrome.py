"""Write tables as a Chrome-format trace, for Perfetto."""

import gzip
import json
import os
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, group_numbers
from profviz.tables.chrome_format import ATTRIBUTION_ARGS, ROW_ARG
from profviz.tables.model import Tables
from profviz.tables.redaction.excerpts import excerpted
from profviz.tables.schema import Kind
from profviz.writers.atomic import PathLike, replacing
from profviz.writers.chrome_tables import table_records
from profviz.writers.chrome_threads import PerfettoThreads, place_threads

_BATCH = 50_000
_CATEGORIES = {
    Kind.OP: "cpu_op",
    Kind.ANNOTATION: "user_annotation",
    Kind.PYTHON: "python_function",
    Kind.RUNTIME: "cuda_runtime",
    Kind.KERNEL: "kernel",
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.DEVICE_WAIT: "cuda_sync",
    Kind.DEVICE_ANNOTATION: "gpu_user_annotation",
    Kind.OTHER: "other",
}
# A process that has memory events but no spans has no thread, so its memory counters get these ids.
_NO_THREAD = '"pid":0,"tid":0'


def write_chrome(tables: Tables, path: PathLike) -> None:
    tables = excerpted(tables)
    meta = {key: value for key, value in tables.meta.items() if key not in ("origin_ns", "traceEvents")}
    meta["baseTimeNanoseconds"] = tables.meta["origin_ns"]
    # JSON has no NaN or Infinity, and Perfetto refuses the whole file for one, so they are written as text.
    meta = json.loads(json.dumps(meta, default=lambda number: number.item()), parse_constant=str)
    head = json.dumps(meta)[:-1]
    threads = place_threads(tables)
    compresses = os.fspath(path).endswith(".gz")
    with (
        replacing(path) as raw,
        gzip.GzipFile("", "wb", 6, raw, 0) if compresses else nullcontext(raw) as file,
    ):
        file.write(f'{head},"traceEvents":[\n'.encode())
        separator = ""
        parts = [part(tables, threads) for part in (_labels, _spans, _arrows, _memory)]
        for records in filter(None, chain(*parts, table_records(tables))):
            file.write((separator + ",\n".join(records)).encode())
            separator = ",\n"
        file.write(b"\n]}\n")


def _labels(_: Tables, threads: PerfettoThreads) -> Iterator[list[str]]:
    yield [
        f'{{"ph":"M","name":"{what}_name",{ids},"args":{json.dumps({"name": name})}}}'
        for ids, names in zip(threads.ids, threads.names, strict=True)
        for what, name in zip(("process", "thread"), names, strict=True)
    ]


def _spans(tables: Tables, threads: PerfettoThreads) -> Iterator[list[str]]:
    names, lanes = [json.dumps(name) for name in tables.texts("name")], threads.ids
    attribution, first = group_numbers(*map(tables.column, ATTRIBUTION_ARGS))
    values = tables.events[ATTRIBUTION_ARGS].iloc[first].astype(object).to_dict("records")
    added = [json.dumps({key: one for key, one in row.items() if pd.notna(one)})[:-1] for row in values]
    for at in range(0, len(tables), _BATCH):
        rows = slice(at, at + _BATCH)
        columns = [
            tables.column(name)[rows].tolist() for name in ("name", "kind", "start_ns", "dur_ns", "is_async")
        ]
        columns += [threads.of_row[rows].tolist(), attribution[rows].tolist()]
        records = []
        for row, (args, name, kind, start_ns, dur_ns, is_async, lane, extra) in enumerate(
            zip(tables.args.texts(tables.column("args_row")[rows]), *columns, strict=True), at
        ):
            members = args.decode(errors="replace").strip()[1:].lstrip() if args.startswith(b"{") else "}"
            args_text = f'{added[extra]},"{ROW_ARG}":{row}{"" if members == "}" else ","}{members}'
            shared = f'"cat":"{_CATEGORIES[kind]}","name":{names[name]},{lanes[lane]}'
            ts = _microseconds(start_ns)
            if is_async:
                records.append(f'{{"ph":"b",{shared},"id":{row},"ts":{ts},"args":{args_text}}}')
                records.append(f'{{"ph":"e",{shared},"id":{row},"ts":{_microseconds(start_ns + dur_ns)}}}')
            else:
                dur = _microseconds(dur_ns)
                records.append(f'{{"ph":"X",{shared},"ts":{ts},"dur":{dur},"args":{args_text}}}')
        yield records


def _arrows(tables: Tables, threads: PerfettoThreads) -> Iterator[list[str]]:
    lanes, start_ns = threads.ids, tables.column("start_ns")
    rows = np.arange(len(tables))
    link_ends = [tables.rows_of(tables.links[name].to_numpy()) for name in ("forward_id", "backward_id")]
    kinds: dict[str, tuple[Ints, Ints]] = {
        "fwdbwd": (link_ends[0], link_ends[1]),
        "ac2g": (np.where(tables.is_host, -1, tables.cause), rows),
        "cause": (np.where(tables.is_host, tables.cause, -1), rows),
    }
    count = 0
    for cat, (tails, heads) in kinds.items():
        pairs = np.stack([tails, heads], axis=1)[(tails >= 0) & (heads >= 0)]
        for batch in np.array_split(pairs, len(pairs) // _BATCH + 1):
            ends = zip(threads.of_row[batch].ravel().tolist(), start_ns[batch].ravel().tolist(), strict=True)
            phases = ('"ph":"s"', '"ph":"f","bp":"e"')
            yield [
                f'{{{phases[end % 2]},"cat":"{cat}","name":"{cat}","id":{end // 2 + 1},'
                f'{lanes[lane]},"ts":{_microseconds(ns)}}}'
                for end, (lane, ns) in enumerate(ends, count)
            ]
            count += batch.size


def _memory(tables: Tables, threads: PerfettoThreads) -> Iterator[list[str]]:
    """Write memory levels as counter events, which Perfetto draws as a graph."""
    first = tables.events["worker"].reset_index(drop=True).drop_duplicates()
    thread_of = dict(zip(first, (threads.ids[one] for one in threads.of_row[first.index]), strict=True))
    allocated = tables.memory[tables.memory["allocated_bytes"] >= 0]
    columns = ["worker", "device", "name", "start_ns", "bytes"]
    yield [
        f'{{"ph":"C","name":{json.dumps(f"{device} {name}")},{thread_of.get(worker, _NO_THREAD)},'
        f'"ts":{_microseconds(ns)},"args":{{"bytes":{level}}}}}'
        for levels in (allocated.assign(name="allocated", bytes=allocated["allocated_bytes"]), tables.samples)
        for worker, device, name, ns, level in levels[columns].itertuples(index=False)
    ]


def _microseconds(ns: int) -> str:
    return f"{'-' if ns < 0 else ''}{abs(ns) // 1000}.{abs(ns) % 1000:03d}"
