"""Read a finished torch profiler from its raw results, without importing torch.

`prof.events()` builds a tree of Python objects, ten times slower than this, and exporting would use
up the one export that the profiler allows.
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from profviz.arrays.indexing import Array, Ints, latest_match, signed, take
from profviz.readers.chrome.conversion import assemble_records
from profviz.readers.chrome.json_values import read_members
from profviz.readers.chrome.records import OpenOp, Records
from profviz.readers.chrome.span_args import DecodedArgs, MemoryFields
from profviz.readers.chrome.timestamps import json_array
from profviz.readers.files.collector import collector_paused
from profviz.readers.live.event_tree import OP_CATS, EventTree, op_args
from profviz.tables.errors import TraceError
from profviz.tables.reader_output import Assembled
from profviz.tables.vocabulary.loop import STEP_PREFIX

_BATCH = 8192
_OPTIONS = ("record_shapes", "with_stack", "profile_memory", "with_flops", "with_modules")
_FORWARD_FLOW = 1
_encode = msgspec.json.Encoder(enc_hook=repr).encode


def is_profiler(source: object) -> bool:
    """Whether this is a `torch.profiler`, `torch.autograd.profiler` or legacy profile."""
    return any(
        cls.__module__.startswith("torch.") and cls.__name__ in ("profile", "_KinetoProfile")
        for cls in type(source).__mro__
    )


def read_profiler(profiler: Any) -> Assembled:
    inner = getattr(profiler, "profiler", profiler)
    records = Records()
    with collector_paused():
        if getattr(inner, "kineto_results", None) is not None:
            device_kind = getattr(profiler, "use_device", None) or getattr(inner, "use_device", None)
            add_results(records, inner.kineto_results, device_kind)
            # With torch's CUPTI monitor, the results lack the GPU's records: 2.13 adds them only on export.
            records.notes["kernels_only_in_export"] += bool(getattr(profiler, "_use_cupti_monitor", False))
            _refuse_warm_up(profiler, records)
            records.notes["earlier_cycles"] += _has_earlier_cycles(inner)
        elif not hasattr(inner, "kineto_results") and getattr(inner, "function_events", None) is not None:
            _add_legacy_events(records, inner.function_events)
        else:
            raise TraceError(
                "The profiler has no results: it is still running, was never started, or its schedule "
                "never reached an active step. Load it after its `with` block has ended."
            )
    meta: dict[str, Any] = {option: 1 for option in _OPTIONS if getattr(inner, option, False)}
    return assemble_records(records, meta | _added_metadata(profiler), "The profiler")


def _added_metadata(profiler: Any) -> dict[str, Any]:
    if hasattr(profiler, "_trace_metadata"):
        return {key: _json_or_text(text) for key, text in profiler._trace_metadata.items()}
    # Older versions of torch pass `add_metadata` straight to C++, where only an export can read it.
    meta = {key: _json_or_text(text) for key, text in getattr(profiler, "preset_metadata", {}).items()}
    info: Any = getattr(profiler, "_get_distributed_info", dict)()
    return ({"distributedInfo": info} if info else {}) | meta


def _refuse_warm_up(profiler: Any, records: Records) -> None:
    """Raise if the profiler stopped in a warm-up step, since torch then discards the last cycle's results."""
    # Inside `on_trace_ready`, `current_action` is already the next step's, so WARMUP alone proves nothing.
    # Only `ProfilerStep#` spans show whether this cycle recorded anything.
    warming_up = getattr(getattr(profiler, "current_action", None), "name", None) == "WARMUP"
    marked = any(name.startswith(STEP_PREFIX) for name in records.names.values())
    if warming_up and profiler.profiler.use_cpu and not marked:
        raise TraceError(
            "The profiler stopped in a warm-up step, and torch keeps no timeline of earlier cycles. "
            "Run more steps, give the schedule repeat=1, or call pv.load in on_trace_ready."
        )


def _has_earlier_cycles(inner: Any) -> bool:
    """Whether `acc_events` kept earlier profiling cycles, which the raw results that we read leave out."""
    accumulated = getattr(inner, "_function_events", None)
    if accumulated is None:
        return bool(getattr(inner, "_old_function_events", None))
    return bool(inner.acc_events and len(accumulated) > inner._stats.number_of_events)


def add_results(records: Records, results: Any, device_kind: str | None) -> None:
    """Add what Kineto recorded. `device_kind` is the profiled accelerator, such as "cuda" or "xpu"."""
    events = results.events()
    if hasattr(results, "trace_activities"):
        _add_activities(records, results.trace_activities(), events)
    else:
        _add_kineto_events(records, events, EventTree(results, device_kind))


def _add_activities(records: Records, activities: list[Any], events: list[Any]) -> None:
    """Read Kineto's activities, which hold the same data as an export. `events` adds torch's thread ids."""
    event_id = _numbers(events, "correlation_id")
    # Skip the Python frames, which have no id and are most of the events: each attribute costs a C++ call.
    events, event_id = list(compress(events, (event_id > 0).tolist())), event_id[event_id > 0]
    start_ns, start_thread = _numbers(events, "start_ns"), _numbers(events, "start_thread_id")
    end_thread = _numbers(events, "end_thread_id")
    starts, ids = _numbers(activities, "timestamp"), _numbers(activities, "correlation_id")
    event = np.where(ids > 0, latest_match([event_id, start_ns], start_ns, [ids, starts], starts), -1)
    places = (_values(activities, method) for method in ("type", "device_id", "resource_id"))
    track = records.tracks.number(zip(repeat("X"), *places))
    is_op = _has_cat(records, track, *OP_CATS)
    external, others = ids.copy(), np.flatnonzero(~is_op)
    external[others] = _numbers([activities[row] for row in others.tolist()], "linked_correlation_id")
    args = [
        (f'{{"External id": {number}{", " if text else ""}{text}}}' if number else f"{{{text}}}").encode()
        for number, text in zip(external.tolist(), _texts(activities, "metadata_json"), strict=True)
    ]
    names = _texts(activities, "name")
    # torch 2.14 replaces double quotes by single ones in an activity's name, but not in its event's.
    for row in np.flatnonzero(is_op & (event >= 0)).tolist():
        if "'" in names[row]:
            names[row] = _decode_leniently(events[event[row]].name)
    dur_ns, threads = _numbers(activities, "duration").clip(0), (start_thread, end_thread)
    _add_kineto_spans(records, track, names, args, starts, dur_ns, *(take(one, event) for one in threads))
    ops, tracks = np.flatnonzero(is_op), records.tracks.values()
    flow = np.zeros(len(activities), dtype=np.int64)
    flow[ops] = _numbers(list(compress(activities, is_op.tolist())), "flow_id")
    rows = [row for row in np.flatnonzero(flow > 0).tolist() if activities[row].flow_type() == _FORWARD_FLOW]
    ends = [("s" if activities[row].flow_start() else "f", "fwdbwd", *tracks[track[row]][2:]) for row in rows]
    records.arrows.append(track=records.tracks.number(ends), start_ns=starts[rows], pair=flow[rows])


def _has_cat(records: Records, track: Ints, *cats: str) -> Array:
    return take(np.array([cat in cats for _, cat, _, _ in records.tracks.values()], dtype=bool), track, False)


def _add_kineto_events(records: Records, events: list[Any], tree: EventTree) -> None:
    """Read `events()` on an older torch that has no `trace_activities`. `tree` fills in missing fields."""
    names = _texts(events, "name")
    described = [tree.describe(event, name) for event, name in zip(events, names, strict=True)]
    start_ns, dur_ns = _numbers(events, "start_ns"), _numbers(events, "duration_ns").clip(0)
    start_thread, end_thread = _numbers(events, "start_thread_id"), _numbers(events, "end_thread_id")
    if unlisted := tree.unlisted(events, described):
        described += [one.described for one in unlisted]
        nodes = [one.node for one in unlisted]
        names += [_decode_leniently(partial(getattr, node, "name")) for node in nodes]
        starts, ends, threads = (
            signed(list(map(attrgetter(field), nodes)))
            for field in ("start_time_ns", "end_time_ns", "start_tid")
        )
        has_ended = ends >= starts
        last_ns = np.concatenate([start_ns + dur_ns, starts, ends]).max()
        start_ns = np.append(start_ns, starts)
        dur_ns = np.append(dur_ns, np.where(has_ended, ends, last_ns) - starts)
        start_thread = np.append(start_thread, threads)
        end_thread = np.append(end_thread, np.where(has_ended, threads, 0))
    track = records.tracks.number(one.track for one in described)
    args = [_encode(one.args) for one in described]
    _add_kineto_spans(records, track, names, args, start_ns, dur_ns, start_thread, end_thread)


def _add_kineto_spans(
    records: Records,
    track: Ints,
    names: list[str],
    args: list[bytes],
    start_ns: Ints,
    dur_ns: Ints,
    start_thread: Ints,
    end_thread: Ints,
) -> None:
    """Add spans, given torch's ids of the threads where they start and end (0 for an unfinished op)."""
    is_op, tracks = _has_cat(records, track, *OP_CATS), records.tracks.values()
    for row in np.flatnonzero(is_op & (end_thread == 0)).tolist():
        _, cat, _, tid = tracks[track[row]]
        records.open_ops.append(OpenOp(names[row], cat == "user_annotation", tid))
    is_async = is_op & (start_thread != end_thread) & (end_thread != 0)
    of_threads = {"torch_thread": np.where(is_op, start_thread, -1), "is_async": is_async}
    _add_spans_and_memory(records, track, names, args, start_ns=start_ns, dur_ns=dur_ns, **of_threads)


def _add_legacy_events(records: Records, events: list[Any]) -> None:
    tracks, args = [], []
    for event in events:
        thread = f"node_id:{event.node_id}, thread_id:{event.thread}" if event.is_remote else event.thread
        tracks.append(("X", "user_annotation" if event.scope == 7 else "cpu_op", "CPU functions", thread))
        found = op_args(event.id, event.sequence_nr, event.fwd_thread, event.input_shapes)
        args.append(_encode(found | ({"Call stack": ";".join(event.stack)} if event.stack else {})))
    times = np.array([(event.time_range.start, event.time_range.end) for event in events], dtype=float)
    start_ns, end_ns = np.rint(times.reshape(-1, 2) * 1000).astype(np.int64).T
    _add_spans_and_memory(
        records,
        records.tracks.number(tracks),
        [event.trace_name or event.name for event in events],
        args,
        start_ns=start_ns,
        dur_ns=end_ns - start_ns,
        torch_thread=np.array([event.thread for event in events], dtype=np.int64),
        is_async=np.array([event.is_async for event in events], dtype=bool),
    )
    # The legacy profiler gives kernels a duration but no start time, so they can't go on a timeline.
    records.notes["device_unmeasured"] += any(event.kernels for event in events)


def _add_spans_and_memory(
    records: Records, track: Ints, names: list[str], args: list[bytes], **columns: Array
) -> None:
    is_instant = _has_cat(records, track, "cpu_instant_event")
    memory = [row for row in np.flatnonzero(is_instant).tolist() if names[row] == "[memory]"]
    allocations = DecodedArgs(json_array([args[row] for row in memory]), MemoryFields)
    records.add_memory(allocations, track[memory], columns["start_ns"][memory])
    records.notes["not_spans"] += int(np.count_nonzero(is_instant)) - len(memory)
    rows = np.flatnonzero(~is_instant)
    for batch in np.array_split(rows, len(rows) // _BATCH + 1):
        picked = batch.tolist()
        batch_columns = {name: values[batch] for name, values in columns.items()} | {"track": track[batch]}
        batch_names, texts = [names[row] for row in picked], [args[row] for row in picked]
        try:
            records.add_spans(batch_names, texts, **batch_columns)
        except msgspec.DecodeError:
            # Kineto does not escape quotes in an op's arguments, so repair the JSON and try again.
            repaired = [_encode(read_members(text[1:], lambda *_: None)) for text in texts]
            records.add_spans(batch_names, repaired, **batch_columns)


def _values(objects: list[Any], method: str) -> list[Any]:
    return list(map(getattr(type(objects[0]), method), objects)) if objects else []


def _numbers(objects: list[Any], method: str) -> Ints:
    """Call `method` on each object, wrapping to int64: torch gives an idle thread the id 2**64 - 1."""
    return signed(_values(objects, method))


def _texts(objects: list[Any], method: str) -> list[str]:
    try:
        return _values(objects, method)
    except UnicodeDecodeError:
        # torch's Python tracer sometimes keeps a pointer to a freed string, so a name can be garbage.
        return [_decode_leniently(getattr(one, method)) for one in objects]


def _decode_leniently(read: Callable[[], str]) -> str:
    try:
        return read()
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
