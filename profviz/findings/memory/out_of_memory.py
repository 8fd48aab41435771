"""An allocation failed. The cause is its size, the memory in use, fragmentation or a leak."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Mask
from profviz.findings.memory.finding import Blocks, MemoryFinding, placed
from profviz.findings.memory.fragmentation import segments_advice
from profviz.findings.memory.memory_leak import notable_leak
from profviz.queries.memory.blocks import DeviceMemory, device_memories
from profviz.queries.memory.places import Place, is_outermost_op, places_of_events, places_of_stacks
from profviz.queries.memory.wording import device_words, role_shares
from profviz.queries.wording import listed
from profviz.tables.args import parse_list
from profviz.tables.model import Tables
from profviz.tables.schema import Role
from profviz.tables.units import counted, format_bytes
from profviz.tables.vocabulary.memory import IN_ATTENTION

_SMALLER_BATCH = (
    "Use a smaller batch with gradient accumulation, or checkpoint the repeated layers with "
    "torch.utils.checkpoint."
)
_SMALLER_STATE = (
    "A smaller batch won't gain much. Shard the model with fully_shard, train fewer of its parameters, as "
    "LoRA does, or use an optimizer with less state."
)
_SMALLER_TENSOR = (
    "Check that its size is meant, since inputs of unlike shapes broadcast. If so, compute it in chunks."
)
_FUSED = " If it is attention's scores, F.scaled_dot_product_attention never holds them."
_RECORD = "To see what fills the memory, record that step with memory=True."
_STATE = [Role.PARAMETER, Role.GRADIENT, Role.OPTIMIZER]


def find(tables: Tables) -> Iterator[MemoryFinding]:
    for (worker, device), failures in tables.out_of_memory.groupby(["worker", "device"]):
        memory = next(
            (one for one in device_memories(tables) if (one.worker, one.device) == (worker, device)), None
        )
        last = failures.iloc[-1]
        yield _finding(tables, last, memory if last["is_recorded"] else None, len(failures))


def _finding(
    tables: Tables, failure: "pd.Series[Any]", memory: DeviceMemory | None, count: int
) -> MemoryFinding:
    figures = {
        name: int(failure[name]) for name in ("bytes", "free_bytes", "allocated_bytes", "reserved_bytes")
    }
    number, places = places_of_stacks(tables, pd.Series([failure["call_stack"]]))
    place, instant = _with_failed_op(tables, places[number[0]], failure), 0
    if memory:
        # An error frees some tensors on its way up, so look at the last allocation that succeeded.
        records = memory.records[memory.records["start_ns"] <= failure["start_ns"]]
        instant = int(
            records.index[(records["bytes"] > 0) | tables.has_only_memory].to_numpy().max(initial=0)
        )
        if figures["allocated_bytes"] < 0:
            figures["allocated_bytes"] = int(memory.level[instant])
    figures = {name: value for name, value in figures.items() if value >= 0}
    cause, remedy, blocks = _cause(tables, figures, place, memory, instant)
    problem = f"{_what_failed(tables, failure['device'], figures, place, count)} {cause}".strip()
    finding = MemoryFinding("out_of_memory", problem, remedy, figures.get("bytes", 0), figures)
    return finding._replace(blocks=Blocks(memory, blocks)) if memory and blocks is not None else finding


def _with_failed_op(tables: Tables, place: Place, failure: "pd.Series[Any]") -> Place:
    """An error's traceback has no ops. In a recording, the op that failed is the last one of its line."""
    is_own = is_outermost_op(tables) & tables.where("worker", failure["worker"].__eq__)
    if place.op or not failure["is_recorded"] or not is_own.any():
        return place
    last = places_of_events(tables, np.flatnonzero(is_own)[-1:])[1][0]
    if last.line >= 0:
        # The event's place is the same one, and also knows a notebook's cell by its number.
        return last._replace(frames=place.frames) if last.line == place.line else place
    return place._replace(op=last.op, module=last.module, shapes=last.shapes)


def _what_failed(tables: Tables, device: str, figures: dict[str, int], place: Place, count: int) -> str:
    times = f" {counted(count, 'time')}, last" if count > 1 else ""
    amount = format_bytes(figures["bytes"]) if "bytes" in figures else "memory"
    facts = [
        f"{format_bytes(figures[name])} {words}"
        for name, words in (
            ("free_bytes", "free"),
            ("allocated_bytes", "in tensors"),
            ("reserved_bytes", "reserved"),
        )
        if name in figures
    ]
    state = f" It had {', '.join(facts)}." if facts else ""
    where = f"on {device_words(device)}{times} when {placed(tables, place)}"
    sizes = [str(one) for one in parse_list(place.shapes or "") if one]
    inputs = f" Its inputs were {listed(sizes)}." if sizes else ""
    return f"Memory ran out {where} asked for {amount}.{inputs}{state}"


def _cause(
    tables: Tables, figures: dict[str, int], place: Place, memory: DeviceMemory | None, instant: int
) -> tuple[str, str, Mask | None]:
    """The cause in words, its remedy, and the blocks behind it."""
    asked, free, allocated = (figures.get(name, 0) for name in ("bytes", "free_bytes", "allocated_bytes"))
    unused = max(0, figures.get("reserved_bytes", 0) - allocated)
    if asked > allocated + unused + free and "free_bytes" in figures:
        return (
            "The cause is its size: that one tensor is more than all of this.",
            _SMALLER_TENSOR + _FUSED * _may_be_scores(place),
            None,
        )
    leak = notable_leak(tables, memory) if memory else None
    if memory and leak and (kept := memory["bytes"][leak.blocks].sum()) >= max(asked - free, 0.1 * allocated):
        return (
            f"The cause is a leak, which has kept {format_bytes(kept)}.",
            "Follow the finding memory_leak.",
            leak.blocks,
        )
    # Some unused memory is normal. With under a twentieth, the next allocation would fail instead.
    if unused + free >= asked and unused > allocated / 20:
        state, remedy = segments_advice(memory.known("is_expandable") if memory else None)
        cause = f"The cause is fragmentation: {format_bytes(unused)} is reserved and unused, in small pieces."
        return cause + state, remedy, None
    if memory is None:
        return "", _RECORD, None
    roles, alive = memory.by_role(instant), memory.alive(instant)
    cause = f"The cause is the size of the run: it holds {role_shares(roles)}."
    if 2 * roles[_STATE].sum() > roles.sum() + asked:
        return cause, _SMALLER_STATE, alive & np.isin(memory["role"], _STATE)
    if 2 * roles[Role.UNKNOWN] > roles.sum() + asked:
        return (
            cause,
            "Most of that has no known role. Record from the run's start, and see trace.memory_peak('line').",
            alive,
        )
    return cause, _SMALLER_BATCH, alive & ~np.isin(memory["role"], _STATE)


def _may_be_scores(place: Place) -> bool:
    return any(re.match(IN_ATTENTION, frame) for frame in place.frames)
