"""Read a memory snapshot: the allocator's state at the end, and the history that led there.

The history may begin late, and torch drops its oldest entries. So the totals are worked back from the end.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, group_numbers, take
from profviz.readers.assemble import assemble
from profviz.readers.files.collector import collector_paused
from profviz.readers.files.not_a_trace import ADVICE
from profviz.readers.files.stream import ByteStream
from profviz.readers.snapshot.plain_pickle import plain_data
from profviz.readers.snapshot.segments import AllocatorState, Block, allocator_states, whole
from profviz.readers.snapshot.stacks import Stacks
from profviz.readers.typed_columns import Allocations, Coded, Lane
from profviz.tables.errors import TraceError
from profviz.tables.notes import Notes
from profviz.tables.reader_output import Assembled
from profviz.tables.schema import HELD_COLUMNS, OUT_OF_MEMORY_COLUMNS, frame_of
from profviz.tables.vocabulary.loop import OPTIMIZER_LABEL

# The sign of what each action adds to the allocated and to the reserved bytes.
_ALLOCATES = {"alloc": 1, "free_completed": -1}
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_ACTIONS = (*_ALLOCATES, *_RESERVES, "oom")
_WORKER, _LATEST_US, _MOST_BYTES = "0", 2**52, 2**50


class _History(NamedTuple):
    records: pd.DataFrame
    earlier: list[Block]
    """The blocks whose allocation is older than the history."""
    failures: list[dict[Any, Any]]


def read_snapshot(stream: ByteStream) -> Assembled:
    with collector_paused():
        data = plain_data(stream)
        # `torch.cuda.memory_snapshot()` gives the segments alone.
        is_segments = isinstance(data, list) and all(
            isinstance(one, dict) and "blocks" in one for one in data
        )
        data = {"segments": data} if is_segments else data
        if not isinstance(data, dict) or not isinstance(data.get("segments"), list):
            raise TraceError(
                f"{stream.name} is a pickle, but no memory snapshot: it has no segments. {ADVICE}"
            )
        try:
            return _assembled(stream.name, data)
        except (TypeError, LookupError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise TraceError(f"{stream.name} is a damaged memory snapshot: {cause}. Dump it again.") from None


def _assembled(name: str, data: dict[str, Any]) -> Assembled:
    states, traces = allocator_states(data["segments"]), dict(enumerate(data.get("device_traces") or ()))
    stacks, notes = Stacks(), Counter[str]()
    histories = {
        f"cuda:{index}": _history(
            traces.get(index) or [], states.get(index, AllocatorState([])), stacks, notes
        )
        for index in sorted({*states, *(index for index, entries in traces.items() if entries)})
    }
    if not histories:
        raise TraceError(
            f"{name} is an empty memory snapshot: nothing was allocated on a GPU. Call "
            "torch.cuda.memory._record_memory_history() before the work, and _dump_snapshot after it."
        )
    records = pd.concat([one.records for one in histories.values()], keys=range(len(histories)))
    has_times = (records["time_ns"] > 0).any()
    # A device with no history of its own has only its state at the end.
    time_ns = records["time_ns"].where(records["time_ns"] > 0, records["time_ns"].max())
    start_ns = (time_ns if has_times else records["position"]).to_numpy()
    has_history = bool(records["bytes"].any())
    notes.update(no_memory_history=not has_history, no_memory_times=has_history and not has_times)
    held: list[dict[str, Any]] = [
        {"device": device, "address": one.address, "bytes": one.bytes, "stack": stacks.number(one.frames)}
        for device, own in histories.items()
        for one in own.earlier
    ]
    texts = stacks.texts.values()
    lanes = [Lane(device, "", "", worker=_WORKER) for device in histories]
    numbers: dict[str, Any] = {
        name: records[name].to_numpy() for name in Allocations._fields if name in records
    }
    allocations = Allocations(
        Coded(records.index.get_level_values(0).to_numpy(), lanes),
        start_ns,
        call_stack=_under_annotations(Coded(records["stack"].to_numpy(), texts), start_ns, data),
        **numbers,
    )
    meta = {"allocatorProperties": [state.properties(f"cuda:{index}") for index, state in states.items()]}
    tables, arrows = assemble(name, allocations=allocations, meta=meta, notes=notes)
    failures = [
        one
        | {"worker": _WORKER, "device": device, "call_stack": texts[one["stack"]], "is_recorded": True}
        | {"start_ns": one["time_ns" if has_times else "position"] - tables.meta["origin_ns"]}
        for device, own in histories.items()
        for one in own.failures
    ]
    held = [one | {"worker": _WORKER, "start_ns": 0, "call_stack": texts[one["stack"]]} for one in held]
    frames = {
        "held": frame_of(HELD_COLUMNS, held),
        "out_of_memory": frame_of(OUT_OF_MEMORY_COLUMNS, failures),
    }
    return Assembled(replace(tables, **frames), arrows)  # type: ignore[arg-type]


def _history(entries: list[Any], end: AllocatorState, stacks: Stacks, notes: Notes) -> _History:
    entries = [entry for entry in entries if entry["action"] in _ACTIONS]
    size, address, time_us = (_numbers(entries, key) for key in ("size", "addr", "time_us"))
    action = pd.Series([entry["action"] for entry in entries], dtype=object)
    is_valid = (size >= 0) & (size < _MOST_BYTES) & ((address >= 0) | (action == "oom").to_numpy())
    notes["unreadable_allocation"] += int(np.count_nonzero(~is_valid))
    change, reserve = (
        action.map(signs).fillna(0).to_numpy(np.int64) * size * is_valid for signs in (_ALLOCATES, _RESERVES)
    )
    frames = list(map(dict.get, entries, repeat("frames")))
    # The first row gives the totals before the first entry.
    change, reserve, address = np.append(0, change), np.append(0, reserve), np.append(-1, address)
    # Entries are in order, but the time of day may be set back.
    time_ns = 1000 * np.maximum.accumulate(np.where(time_us < _LATEST_US, time_us.clip(0), 0))
    time_ns = np.maximum(np.append(0, time_ns), time_ns[time_ns > 0][:1].sum())
    records = pd.DataFrame(
        {
            "position": np.arange(len(change)),
            "time_ns": time_ns,
            "bytes": change,
            "address": np.where(change != 0, address, -1),
            "allocated_bytes": (sum(one.bytes for one in end.blocks) - change.sum() + change.cumsum()).clip(
                0
            ),
            "reserved_bytes": (end.reserved_bytes - reserve.sum() + reserve.cumsum()).clip(0),
            "stack": np.fromiter(map(stacks.number, [None, *frames]), np.int64),
        }
    )
    failures = [
        {
            **records.iloc[at + 1].to_dict(),
            "bytes": size[at],
            "free_bytes": whole(entries[at].get("device_free", 0)),
        }
        for at in np.flatnonzero((action == "oom") & is_valid).tolist()
    ]
    records = records[(change != 0) | (reserve != 0) | (records.index == 0)]
    changes = records[records["bytes"] != 0]
    freed = changes[~changes["address"].duplicated() & (changes["bytes"] < 0)]
    # A free's stack is of the free, so nothing is known of where these were made.
    earlier = [Block(at, -size, None) for at, size in zip(freed["address"], freed["bytes"], strict=True)]
    is_seen = np.isin([one.address for one in end.blocks], changes["address"])
    earlier += [one for one, seen in zip(end.blocks, is_seen, strict=True) if not seen]
    return _History(records, earlier, failures)


def _numbers(entries: list[Any], key: str) -> Ints:
    """Each entry's value, or -1 if that is missing or no whole number."""
    values = list(map(dict.get, entries, repeat(key)))
    return np.array([one if type(one) is int and 0 <= one < 2**63 else -1 for one in values], dtype=np.int64)


def _under_annotations(stacks: Coded[str | None], start_ns: Ints, data: dict[str, Any]) -> Coded[str | None]:
    """Add the optimizer's annotations as outermost frames. They mark it also where no Python is recorded."""
    names, label = list[str](), np.full(len(start_ns), -1)
    order, began_ns = np.argsort(start_ns, kind="stable"), {}
    ascending_ns = start_ns[order]
    for one in data.get("external_annotations") or ():
        if isinstance(name := one.get("name"), str) and re.fullmatch(rf"(?a){OPTIMIZER_LABEL}[\w.]+", name):
            time_ns = 1000 * min(whole(one["time_us"]), _LATEST_US)
            if one["stage"] == "START":
                began_ns[name] = time_ns
            elif name in began_ns:
                names += [name] * (name not in names)
                first, stop = np.searchsorted(ascending_ns, [began_ns.pop(name), time_ns])
                label[order[first:stop]] = names.index(name)
    assert isinstance(stacks.codes, np.ndarray)
    code, first = group_numbers(stacks.codes, label)
    pairs = zip(
        stacks.codes[first].tolist(), take(np.array(names, dtype=object), label[first], None), strict=True
    )
    return Coded(code, [";".join(filter(None, (stacks.values[at], name))) or None for at, name in pairs])
