"""Read an export as the same events that torch's profiler records. Each process with GPU work is a worker."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Array, Ints
from profviz.readers.assemble import assemble
from profviz.readers.files.memory_check import available_bytes, refuse_if_too_many
from profviz.readers.files.stream import ByteStream
from profviz.readers.nsight import nvtx_ranges
from profviz.readers.nsight.activity import (
    IN_PROFILER,
    NO_ID,
    ON_HOST,
    Activity,
    per_distinct,
    process_of,
    thread_of,
)
from profviz.readers.nsight.cuda_activity import CUDA_TABLES, cuda_activities, overheads
from profviz.readers.nsight.database import NULL, Export, open_export, overlapping
from profviz.readers.time_windows import StepSearch, TimeWindows
from profviz.readers.typed_columns import Coded, Lane, Spans
from profviz.tables.args import ArgsStore
from profviz.tables.errors import TraceError
from profviz.tables.reader_output import Assembled
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.labels import step_numbers
from profviz.tables.vocabulary.loop import STEP_NUMBER
from profviz.tables.vocabulary.runtime import OVERHEAD_PROCESS, WHOLE_GRAPH_PREFIX

_GPUS = "TARGET_INFO_GPU"
_GPU_FACTS = {
    "id": "id",
    "name?": "name",
    "totalMemory?": "totalGlobalMem",
    "computeMajor?": "computeMajor",
    "computeMinor?": "computeMinor",
    "smCount?": "numSms",
}


def read_nsight(stream: ByteStream, *, windows: TimeWindows | None = None) -> Assembled:
    with open_export(stream) as export:
        if windows is None:
            rows = sum(map(export.count, [*CUDA_TABLES, nvtx_ranges.TABLE]))
            refuse_if_too_many(export.name, rows, available_bytes())
        where = overlapping(windows)
        parts = _activities(export, where)
        device = _joined(parts, "device")
        spans, workers = _spans(export, parts, device)
        is_graph = np.array([name.startswith(WHOLE_GRAPH_PREFIX) for name in spans.name.values])
        notes = Counter(
            not_spans=nvtx_ranges.count_marks(export, where),
            ranks_joined=workers if workers > 1 else 0,
            cuda_not_traced=int(device.max() < 0 and any(row[0] for row in export.rows(_GPUS, ["smCount?"]))),
            whole_graphs=int(np.count_nonzero(is_graph[spans.name.codes] & (spans.kind == Kind.KERNEL))),
        )
        start = export.integers("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs?"])["utcEpochNs"]
        meta = {"nsight_schema": export.schema, "deviceProperties": _gpus(export, pd.unique(device))}
    del parts
    return assemble(stream.name, spans, meta=meta, notes=notes, base_ns=int(start.max(initial=0)))


def _activities(export: Export, where: str) -> list[Activity]:
    parts = _with_waits_on_their_gpus(list(cuda_activities(export, where)))
    ranges = nvtx_ranges.read_ranges(export, where, max(int(one.end_ns.max(initial=0)) for one in parts))
    parts = [one for one in (*parts, ranges, *nvtx_ranges.fsdp_modules(ranges)) if len(one.start_ns)]
    if not parts:
        raise TraceError(
            f"{export.name} is a capture with no CUDA activity and no NVTX range. Record with "
            "`nsys profile --trace=cuda,nvtx`, and check that the program used the GPU during the capture. "
            "If it did, this nsys may be older than the machine's CUDA driver."
        )
    host = [one for one in parts if np.ndim(one.device) == 0]
    return [*parts, *overheads(export, where, host)] if host else parts


def _with_waits_on_their_gpus(parts: list[Activity]) -> list[Activity]:
    """Some exports give every sync the device 0. It is on the GPU of its stream, or else of its process."""
    *others, waits = parts
    work = [one for one in others if np.ndim(one.device)]
    places = pd.DataFrame(
        {name: _joined(work, name) for name in ("owner", "stream", "device")}
    ).drop_duplicates()
    own = pd.DataFrame({name: getattr(waits, name) for name in ("owner", "stream", "device")})
    device = own["device"]
    for keys in (["owner"], ["owner", "stream"]):
        sure = places.drop_duplicates([*keys, "device"]).drop_duplicates(keys, keep=False)
        device = own[keys].merge(sure, on=keys, how="left")["device"].fillna(device)
    return [*others, waits._replace(device=device.to_numpy(np.int64))]


def _joined(parts: list[Activity], field: str) -> Array:
    return np.concatenate([np.broadcast_to(getattr(one, field), len(one.start_ns)) for one in parts])


def _joined_coded(parts: list[Activity], field: str) -> Coded[Any]:
    codes, values = [], list[Any]()
    for one in parts:
        own = getattr(one, field)
        codes.append(np.broadcast_to(own.codes, len(one.start_ns)).astype(np.int32) + len(values))
        values += own.values
    return Coded(np.concatenate(codes), values)


def _spans(export: Export, parts: list[Activity], device: Ints) -> tuple[Spans, int]:
    """The events of all tables, and the number of workers."""
    columns = {"owner": _joined(parts, "owner"), "device": device, "stream": _joined(parts, "stream")}
    places = per_distinct(columns, "owner device stream", lambda *place: place)
    lanes, has_gpu = _lanes(export, *np.array(places.values, dtype=np.int64).T)
    start_ns, args = _joined(parts, "start_ns"), _joined_coded(parts, "args")
    spans = Spans(
        name=_joined_coded(parts, "name"),
        lane=Coded(places.codes, lanes),
        kind=_joined(parts, "kind").astype(np.int8),
        start_ns=start_ns,
        dur_ns=_joined(parts, "end_ns") - start_ns,
        shapes=_joined_coded(parts, "shapes"),
        sequence_nr=_joined(parts, "sequence_nr"),
        # Each process counts its calls from 1, so the ids of a process without a GPU would clash.
        correlation=np.where(has_gpu[places.codes], _joined(parts, "correlation"), NULL),
        is_async=_joined(parts, "is_async"),
        is_finished=_joined(parts, "is_finished"),
        args=ArgsStore.of_texts(np.array(args.values, dtype=object)[args.codes]),
    )
    return spans, len({lane.worker for lane in lanes})


def _lanes(export: Export, owner: Ints, device: Ints, stream: Ints) -> tuple[list[Lane], Array]:
    """Name each thread and stream, and say whether its process has a GPU.

    Workers are numbered in the order of their GPUs, as `torchrun` numbers its ranks. A process without GPU
    work, such as that launcher or a DataLoader's worker, is no rank. It joins the first worker.
    """
    process = process_of(owner)
    by_gpu = np.lexsort((process, device))
    ranked = pd.unique(process[by_gpu][device[by_gpu] >= 0])
    rank = pd.Index(ranked).get_indexer(pd.Index(process))
    threads = ",".join(map(str, owner.tolist()))
    named = export.integers("ThreadNames", ["globalTid", "nameId"], f"globalTid IN ({threads})")
    # A thread is listed again when it is renamed, and the last name is the one that it chose.
    thread_names = dict(zip(named["globalTid"].tolist(), export.strings(named["nameId"]), strict=True))
    listed = export.rows("PROCESSES", ["globalPid", "name"])
    process_names = {process_of(key): str(name) for key, name in listed if isinstance(key, int) and name}
    lanes = []
    for one, index, number, worker in zip(
        *(a.tolist() for a in (owner, device, stream, rank.clip(0))), strict=True
    ):
        if index == IN_PROFILER:
            lane = Lane("cpu", OVERHEAD_PROCESS, "0")
        elif index == ON_HOST:
            pid, tid = str(thread_of(process_of(one))), str(thread_of(one))
            lane = Lane("cpu", pid, tid, process_names.get(process_of(one)), thread_names.get(one) or None)
        else:
            lane = Lane(
                f"cuda:{index}", f"cuda:{index}", "context" if number in (NULL, NO_ID) else f"stream {number}"
            )
        lanes.append(lane._replace(worker=str(worker)))
    return lanes, rank >= 0


def _gpus(export: Export, used: Ints) -> list[dict[str, Any]]:
    """Only the GPUs that ran something. On Windows, the table also lists display adapters."""
    cards = (dict(zip(_GPU_FACTS.values(), row, strict=True)) for row in export.rows(_GPUS, [*_GPU_FACTS]))
    return [
        {key: value for key, value in card.items() if isinstance(value, int | str)}
        for card in cards
        if card["id"] in used.tolist() and card["numSms"] != 0
    ]


def find_step_ranges(stream: ByteStream) -> StepSearch:
    """The times of the steps that ranges number, such as `iteration 12`. Empty if there are none."""
    with open_export(stream) as export:
        ranges = nvtx_ranges.read_ranges(export, "ifnull(text NOT LIKE 'aten::%', 1)", 0)
    names = ranges.name.values
    numbers = [int(match[1]) if (match := STEP_NUMBER.match(name)) else -1 for name in names]
    step = np.array(numbers if max(numbers, default=-1) >= 0 else step_numbers(names), dtype=np.int64)
    marks = pd.DataFrame({"owner": process_of(ranges.owner), "start": ranges.start_ns, "end": ranges.end_ns})
    marks = marks.assign(step=step[ranges.name.codes]).query("step >= 0")
    if marks.duplicated(["owner", "step"]).any():
        return StepSearch({})
    times = marks.groupby("step").agg({"start": "min", "end": "max"})
    return StepSearch({step: (start_ns, end_ns) for step, start_ns, end_ns in times.itertuples()})
