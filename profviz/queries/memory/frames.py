"""`trace.memory()` and `trace.memory_peak()`."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Mask, categorical, nullable, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.memory.blocks import DeviceMemory, device_memories
from profviz.queries.memory.places import Place
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.module_tree import NO_MODULE
from profviz.tables.schema import PHASE_DTYPE, ROLE_DTYPE, Phase
from profviz.tables.vocabulary.python_frames import parse_frame

EARLIER = "(before the recording)"
PEAK_GROUPINGS = ["role", "module", "module_group", "phase", "op", "key", "shapes", "source", "line"]
_TEXTS = ("module", "key", "source", "module_group", "op", "shapes")
_COLUMNS = [
    *("device", "bytes", "module", "phase", "key", "source", "start_ns", "end_ns", "step", "event_id"),
    *("worker", "role", "line", "module_group", "op", "shapes", "freed_by", "is_earlier"),
]


def memory_frame(tables: Tables) -> pd.DataFrame:
    parts = [blocks_frame(tables, one) for one in device_memories(tables) or [_no_memory()]]
    # With the same categories in all parts, the columns stay categorical.
    dtypes = {
        name: pd.CategoricalDtype(reduce(pd.Index.union, (one[name].cat.categories for one in parts)))
        for name in ("device", "worker", *_TEXTS, "freed_by")
    }
    frame = pd.concat([one.astype(dtypes) for one in parts], ignore_index=True)
    return frame.sort_values("start_ns", kind="stable", ignore_index=True)


def _no_memory() -> DeviceMemory:
    records = pd.DataFrame(columns=["start_ns", "step", "place"], dtype="int64")
    blocks = pd.DataFrame(columns=["bytes", "role", "place", "phase", "row", "made", "freed"], dtype="int64")
    return DeviceMemory("", "", records, blocks.assign(is_earlier=False), [Place()], {})


def blocks_frame(tables: Tables, memory: DeviceMemory, chosen: Mask | slice = slice(None)) -> pd.DataFrame:
    """The rows of `trace.memory()` for some of one device's blocks."""
    blocks, records, places = memory.blocks[chosen], memory.records, memory.places
    made, freed, place, phase, is_earlier = (
        blocks[name].to_numpy() for name in ("made", "freed", "place", "phase", "is_earlier")
    )
    times_ns, freeing = records["start_ns"].to_numpy(), np.where(freed < len(records), freed, -1)
    columns = {
        **{
            name: categorical(np.zeros(len(blocks), int), [getattr(memory, name)])
            for name in ("device", "worker")
        },
        **{name: categorical(place, [getattr(one, name) for one in places]) for name in _TEXTS},
        "bytes": blocks["bytes"].to_numpy(),
        "phase": pd.Categorical.from_codes(
            np.where((phase < 0) & ~is_earlier, Phase.OTHER, phase), dtype=PHASE_DTYPE
        ),
        "start_ns": np.where(is_earlier & (made == 0), 0, times_ns[made]),
        "end_ns": nullable(take(times_ns, freeing), freeing < 0),
        "step": np.where(is_earlier, -1, records["step"].to_numpy()[made]).astype(np.int32),
        "event_id": tables.ids_of(blocks["row"].to_numpy()),
        "role": pd.Categorical.from_codes(blocks["role"].to_numpy(), dtype=ROLE_DTYPE),
        "line": np.array([one.line for one in places], dtype=np.int32)[place],
        "freed_by": categorical(take(records["place"].to_numpy(), freeing), [one.node for one in places]),
        "is_earlier": is_earlier,
    }
    return pd.DataFrame(columns)[_COLUMNS]


def memory_peak_frame(tables: Tables, by: Sequence[str]) -> pd.DataFrame:
    parts = [alive_frame(tables, one, by) for one in device_memories(tables)]
    parts = parts or [alive_frame(tables, _no_memory(), by)]
    frame = pd.concat(sorted(parts, key=lambda part: part[["worker", "device"]].head(1).to_numpy().tolist()))
    return frame.reset_index(drop=True)


def alive_frame(
    tables: Tables, memory: DeviceMemory, by: Sequence[str], instant: int | None = None
) -> pd.DataFrame:
    """What is alive at an instant, by default the peak, by the columns `by`. Its `bytes` sum to the level."""
    is_empty = memory.records.empty
    instant = (0 if is_empty else memory.peak) if instant is None else instant
    # A line's number means nothing without its function.
    by = list(
        dict.fromkeys(one for name in by for one in (("source", "line") if name == "line" else (name,)))
    )
    alive = blocks_frame(tables, memory, memory.alive(instant)).assign(allocations=1.0)
    alive = alive.astype(dict.fromkeys((*_TEXTS, "phase", "role"), STR))
    if not is_empty and (unlisted := memory.unlisted[instant]):
        rest = {"bytes": unlisted, "role": "unknown", "line": -1, "is_earlier": True}
        alive = pd.concat([alive, pd.DataFrame([rest])], ignore_index=True).astype(alive.dtypes[by])
    for name in {"module", "module_group", "source"}.intersection(by):
        unnamed = np.where(alive["is_earlier"], EARLIER, "(no source)" if name == "source" else NO_MODULE)
        alive[name] = alive[name].fillna(pd.Series(unnamed, dtype=STR))
    groups = alive.groupby(by, dropna=False)
    counts = groups["allocations"].sum().where(groups["allocations"].count() == groups.size())
    frame = pd.DataFrame(
        {"bytes": groups["bytes"].sum().astype("int64"), "allocations": counts.astype("Int64")}
    )
    frame = frame.reset_index().astype(alive.dtypes[by])
    if "line" in by:
        frame.insert(by.index("line") + 1, "text", _texts(tables, frame))
    frame.insert(0, "device", memory.device)
    frame = frame.assign(peak_ns=0 if is_empty else memory.records["start_ns"][instant], worker=memory.worker)
    frame = frame.astype({"device": STR, "worker": STR, "peak_ns": "int64"})
    return frame.sort_values("bytes", ascending=False, kind="stable", ignore_index=True)


def _texts(tables: Tables, frame: pd.DataFrame) -> pd.Series:
    return pd.Series(list(map(line_text, [tables] * len(frame), frame["source"], frame["line"])), dtype=STR)


def line_text(tables: Tables, source: str | None, line: int) -> str | None:
    """The recorded text of a line, or None."""
    frame = parse_frame(source or "")
    return _code(tables).get((frame.path, line)) if frame else None


@cached_per_trace
def _code(tables: Tables) -> dict[tuple[str, int], str]:
    rows = tables.code[["path", "line", "text"]].itertuples(index=False)
    return {(path, line): text.strip() for path, line, text in rows}
