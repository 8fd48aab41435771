"""`trace.what_if_memory()`: replay the allocations with a larger batch, or with modules checkpointed.

A checkpointed call keeps only its input and its output. The rest is made again when its backward begins.

    as recorded    [forward 1][forward 2][backward 2][backward 1]
    made in 1       ###########################################
    checkpointed    ##########                       ##########
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest, nearest_above
from profviz.arrays.indexing import Ints, Mask, split_by, sum_by, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.memory.blocks import DeviceMemory, device_memories
from profviz.queries.memory.tensors import is_transient, pairwise_sizes, weight_copies, weight_sizes
from profviz.tables.model import Tables
from profviz.tables.schema import Phase, Role
from profviz.tables.selecting import in_module
from profviz.tables.vocabulary.loop import OPTIMIZER_STEP, ZERO_GRAD
from profviz.time.mean_step import mean_ledger, step_count
from profviz.time.true_step import true_step

# A block under this share of a call's largest is a statistic or an index, and not its input or output.
_SMALL_SHARE = 1 / 64
_MOST_BATCH = 1024


class Replay(NamedTuple):
    """The bytes at each instant: those that stay, that grow with the batch, and that grow with its square."""

    fixed: Ints
    growing: Ints
    squared: Ints

    def peak_bytes(self, batch: float = 1) -> int:
        return round(float((self.fixed + batch * self.growing + batch**2 * self.squared).max()))

    def largest_batch(self, capacity_bytes: float) -> float:
        """How many times the batch would fit. It is 0 if what does not grow is too large already."""
        if self.fixed.max(initial=0) > capacity_bytes:
            return 0.0
        grows = self.growing + self.squared > 0
        room, growing = (capacity_bytes - self.fixed[grows]).clip(1), self.growing[grows].astype(float)
        # This form of the quadratic formula also holds if nothing grows with the square.
        times = 2 * room / (growing + np.sqrt(growing**2 + 4 * room * self.squared[grows]))
        return float(np.min(times, initial=_MOST_BATCH))


def what_if_memory_frame(
    tables: Tables, batch: float, checkpoint: list[str], limit_bytes: float | None
) -> pd.DataFrame:
    calls = checkpointed_calls(tables, checkpoint) if checkpoint else None
    replays = [(one, replayed(tables, one, calls)) for one in device_memories(tables)]
    rows = [(one.device, one.peak_bytes, replay.peak_bytes(batch), one.worker) for one, replay in replays]
    columns = {"device": STR, "peak_bytes": "int64", "predicted_bytes": "int64", "worker": STR}
    frame = pd.DataFrame(rows, columns=list(columns)).astype(columns).set_index("device")
    if limit_bytes is not None:
        frame.insert(2, "largest_batch", np.array([one.largest_batch(limit_bytes) for _, one in replays]))
    return frame


def capacity_bytes(tables: Tables, memory: DeviceMemory) -> int | None:
    """How much the run's tensors could take on this device, if the trace says."""
    failures = tables.out_of_memory.query(
        "device == @memory.device and free_bytes >= 0 and reserved_bytes >= 0"
    )
    if (spare := memory.known("spare_bytes")) is not None:
        return int(memory.level[-1]) + spare
    if len(failures):
        return int(failures[["free_bytes", "reserved_bytes"]].iloc[-1].sum())
    cards = tables.meta.get("deviceProperties")
    sizes = [
        one.get("totalGlobalMem")
        for one in (cards if isinstance(cards, list) else [])
        if isinstance(one, dict) and f"cuda:{one.get('id')}" == memory.device
    ]
    return memory.known("capacity_bytes") or next(
        (one for one in sizes if isinstance(one, int) and 0 < one < 2**62), None
    )


def grows_with_batch(memory: DeviceMemory) -> Mask:
    """The transient blocks, except what is made in the size of a weight, such as its gradient's next term."""
    size, role, phase = memory["bytes"], memory["role"], memory["phase"]
    is_copy, weights = weight_copies(memory), np.array(weight_sizes(memory), dtype=np.int64)
    is_like_weight = np.isin(size, [weights, weights // 2])
    is_like_weight &= ~np.isin(size, size[(role == Role.ACTIVATION) & ~is_copy])
    # A penalty on the weights may join them all into one tensor.
    is_like_weight |= size == size[role == Role.PARAMETER].sum()
    # A convolution's workspace has a size that no tensor has, and that depends little on the batch.
    convolves = np.array(["conv" in (one.op or "") for one in memory.places])[memory["place"]]
    is_workspace = convolves & ~np.isin(size, size[~convolves | (role != Role.TEMPORARY)])
    # The last step's results are never freed, but those of the steps before it are.
    is_result = (role == Role.UNKNOWN) & np.isin(phase, (Phase.FORWARD, Phase.DATA)) & ~memory["is_earlier"]
    is_result &= np.isin(memory["place"], memory["place"][is_transient(memory)]) | (
        memory.records["step"].max() < 1
    )
    found: Mask = (is_transient(memory) | is_result) & ~is_copy & ~is_like_weight & ~is_workspace
    return found


def checkpointed_calls(tables: Tables, patterns: list[str]) -> Mask:
    """The outermost forward calls of the modules that these globs, or names of groups, stand for."""
    if not tables.texts("module"):
        raise ValueError(
            "checkpoint= needs modules, and this trace has none. Use pv.record(model, memory=True)."
        )
    inside = np.zeros(len(tables), dtype=bool)
    for one in patterns:
        is_group = one in tables.texts("module_group")
        inside |= tables.where("module_group", one.__eq__) if is_group else in_module(tables, one)
    is_call = inside & tables.column("is_module") & (tables.column("phase") == Phase.FORWARD)
    found: Mask = is_call & (nearest_above(tables.caller, is_call) < 0)
    return found


def recomputing_ns(tables: Tables, calls: Mask) -> float:
    """The time that the mean step spends in these calls, and so would spend again in the backward."""
    ledger = mean_ledger(true_step(tables))
    return float(
        ledger.dur_ns[take(nearest(tables.owner, calls), ledger.row) >= 0].sum() / step_count(tables)
    )


def replayed(tables: Tables, memory: DeviceMemory, calls: Mask | None = None) -> Replay:
    blocks = memory.blocks[["bytes", "made", "freed"]].assign(grows=grows_with_batch(memory))
    if calls is not None and len(tables.links):
        blocks = _checkpointed(tables, memory, blocks, calls)
    blocks = pd.concat([blocks, _left_by_a_step_before(tables, memory)])
    size, made, freed, grows = (blocks[name].to_numpy() for name in ("bytes", "made", "freed", "grows"))
    pairs = grows & np.isin(size, pairwise_sizes(tables, memory))
    fixed, growing, squared = (
        memory.curve(size * one, made, freed) for one in (~grows, grows & ~pairs, pairs)
    )
    return Replay(fixed + memory.unlisted, growing, squared)


def _left_by_a_step_before(tables: Tables, memory: DeviceMemory) -> pd.DataFrame:
    """If only a run's first step was recorded, the blocks that every later step begins with.

    Those are what this step leaves behind: the optimizer's new state, and the gradients and results, each
    until its successor is made or, for gradients, until `zero_grad`.
    """
    role, made, times_ns = memory["role"], memory["made"], memory.records["start_ns"].to_numpy()
    is_left = ~memory["is_earlier"] & (memory["freed"] >= len(times_ns))
    is_first_step = (is_left & (role == Role.OPTIMIZER)).any() and len(tables.steps) <= 1
    is_left &= is_first_step and np.count_nonzero(tables.named(OPTIMIZER_STEP) & tables.is_host) == 1
    cleared = np.searchsorted(times_ns, tables.column("start_ns")[tables.named(ZERO_GRAD)])
    freed = np.where(role == Role.GRADIENT, np.minimum(made, cleared.min(initial=len(times_ns))), made)
    blocks = {"bytes": memory["bytes"], "made": 0, "freed": freed, "grows": grows_with_batch(memory)}
    return pd.DataFrame(blocks)[is_left]


def _checkpointed(tables: Tables, memory: DeviceMemory, blocks: pd.DataFrame, calls: Mask) -> pd.DataFrame:
    size, made, freed = (blocks[name].to_numpy().copy() for name in ("bytes", "made", "freed"))
    call_of, times_ns = nearest(tables.caller, calls), memory.records["start_ns"].to_numpy()
    forward, node = tables.linked("forward", "backward")
    nodes = pd.DataFrame({"start": tables.column("start_ns")[node], "end": tables.end_ns[node]})
    backward = (
        nodes.groupby(take(call_of, forward)).agg({"start": "min", "end": "max"}).drop(-1, errors="ignore")
    )
    call, is_passing, again = take(call_of, memory["row"]), is_transient(memory), []
    for own in split_by(call, np.flatnonzero(np.isin(call, backward.index) & is_passing)):
        first, last = np.searchsorted(times_ns, backward.loc[call[own[0]]].to_numpy())
        returns = np.searchsorted(times_ns, tables.end_ns[call[own[0]]], "right")
        is_large = size >= _SMALL_SHARE * size[own].max()
        # The input and the output are the last large blocks to be made before the call, and in it.
        entering = np.flatnonzero(is_passing & is_large & memory.alive(made[own[0]] - 1))[-1:]
        leaving = own[is_large[own] & (memory["freed"][own] >= returns)][-1:]
        freed[entering] = np.maximum(freed[entering], last)
        needed = own[memory["freed"][own] >= first]
        saved = np.setdiff1d(needed, leaving)
        again.append(blocks.iloc[saved].assign(made=first))
        freed[saved] = returns
        # Just before the first node, the forward's temporaries are back too, as many as when it held most.
        level = np.cumsum(sum_by(made[own] - made[own[0]], size[own], returns - made[own[0]]))
        ends = np.where(memory["freed"][own] < returns, memory["freed"][own] - made[own[0]], -1)
        level -= np.cumsum(sum_by(ends, size[own], len(level)))
        extra_bytes = max(0, level.max() - size[np.intersect1d(needed, leaving)].sum())
        again.append(pd.DataFrame([{"bytes": extra_bytes, "made": first - 1, "freed": first, "grows": True}]))
    both = pd.concat([blocks.assign(freed=freed), *again])
    return both.assign(freed=both["freed"].clip(upper=len(times_ns)))
