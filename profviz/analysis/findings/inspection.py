"""Look for the usual reasons that a run is slow. docs/findings.md gives each one's test and cost."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profviz.analysis.compilations import compilations_frame
from profviz.analysis.fallbacks import fallback_rows
from profviz.analysis.run import Run
from profviz.analysis.wall.ledger import is_collective
from profviz.tables.arrays import Ints, Mask, mask_of, split_by, take
from profviz.tables.forest import nearest, nearest_above, subtree_sums
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase

# A backward that takes this many times its forward is marked. Two to three times is usual.
COSTLY_RATIO = 5
_USUAL_RATIO = 2
# The share of the wall time from which each is worth a sentence.
_LEAST_SHARE = {
    "data_loading": 0.1,
    "blocking_sync": 0.02,
    "launch_bound": 0.1,
    "pageable_copy": 0.02,
    "exposed_communication": 0.05,
    "costly_backward": 0.05,
    "unfused_optimizer": 0.3,
    "outlier_step": 0.02,
    "profiler_overhead": 0.2,
}
_TINY_KERNEL_NS, _LAUNCH_GAP_NS, _LEAST_LAUNCHES = 50_000, 500_000, 20
# torch's optimizers that take fused=True.
_FUSIBLE_STEP = r"Optimizer\.step#(?:Adam|AdamW|Adagrad|SGD)\.step$"
_FUSED = r"aten::_fused_|Torch-Compiled Region"
_OUTLIER_RATIO = 1.5
# What recording an op and a Python frame adds, at the least, on a current CPU.
_OP_OVERHEAD_NS, _FRAME_OVERHEAD_NS = 1000, 400


class Finding(NamedTuple):
    kind: str
    cost_ns: int
    rows: Ints
    """The evidence, costliest first."""
    facts: dict[str, Any] = {}  # noqa: RUF012


class Inspector:
    """Costs are sums over the steps that don't compile, or over a whole trace that has no steps."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._run = tables, Run(tables)
        self._counted: Mask = self._run.window >= 0
        self._dur_ns = tables.column("dur_ns")
        self.steps = len(self._run.steps)

    @cached_property
    def wall_ns(self) -> int:
        return int(self._run.charges("wall").amount.sum())

    def findings(self) -> list[Finding]:
        if len(self._tables) == 0:
            return []
        looks = [
            self._data,
            self._backward,
            self._optimizer,
            self._recompiles,
            self._fallbacks,
            self._outliers,
            self._overhead,
        ]
        if self._tables.is_work.any():
            looks += [self._syncs, self._launches, self._copies, self._communication]
        found = [finding for look in looks for finding in look() if finding.cost_ns > 0]
        worthwhile = [one for one in found if one.cost_ns >= _LEAST_SHARE.get(one.kind, 0) * self.wall_ns]
        return sorted(worthwhile, key=lambda finding: -finding.cost_ns)

    def _finding(self, kind: str, rows: Ints, costs: Ints, **facts: Any) -> Finding:
        return Finding(kind, int(costs.sum()), rows[np.argsort(-costs, kind="stable")], facts)

    def _charged(self, members: Mask) -> tuple[Ints, Ints]:
        """The members that wall time was charged to, and how much."""
        row, _, amount = self._run.charges("wall")
        chosen = take(members, row, False)
        return row[chosen], amount[chosen]

    def _data(self) -> Iterator[Finding]:
        tables = self._tables
        loading = (tables.column("phase") == Phase.DATA) & tables.is_host
        outermost = np.flatnonzero(loading & self._counted & ~take(loading, tables.parent, False))
        finding = self._finding("data_loading", outermost, self._dur_ns[outermost])
        in_process = bool(tables.named(r"enumerate\(DataLoader\)#_SingleProcess").any())
        yield finding._replace(cost_ns=int(self._charged(loading)[1].sum()), facts={"in_process": in_process})

    def _backward(self) -> Iterator[Finding]:
        tables, links = self._tables, self._tables.links
        node, forward = (tables.rows_of(links[name].to_numpy()) for name in ("backward_id", "forward_id"))
        outer = np.where(links["wrapper_id"] >= 0, tables.rows_of(links["wrapper_id"].to_numpy()), node)
        # A node that recomputes a checkpoint holds numbered ops. Like one that compiles, it is excused.
        is_inner = (tables.column("sequence_nr") >= 0) & ~mask_of(np.append(node, outer), len(tables))
        is_inner &= tables.column("phase") == Phase.BACKWARD
        is_inner |= tables.column("phase") == Phase.COMPILE
        usable = (forward >= 0) & self._counted[node] & (subtree_sums(tables.parent, is_inner)[node] == 0)
        unit = "_device_ns" if (tables.column("op_id") >= 0).any() else "_ns"
        pairs = (
            links[["module", "backward_name"]]
            .assign(
                forward=links[f"forward{unit}"], backward=links[f"backward{unit}"], row=outer, op=forward
            )[usable]
            .dropna(subset=["forward", "backward"])
        )
        groups = pairs.groupby(["module", "backward_name"], observed=True, dropna=False)
        sums = groups[["forward", "backward"]].sum().reset_index(drop=True)
        excess = sums["backward"] - _USUAL_RATIO * sums["forward"]
        is_costly = (sums["backward"] >= COSTLY_RATIO * sums["forward"]) & (excess >= 0.01 * self.wall_ns)
        for number in sums.index[is_costly]:
            group = pairs[groups.ngroup() == number]
            ahead, back = (group[name].to_numpy(np.int64) for name in ("forward", "backward"))
            facts = {"forward_ns": ahead.sum(), "backward_ns": back.sum(), "op": group["op"].iloc[0]}
            rows = group["row"].to_numpy()
            yield self._finding(
                "costly_backward",
                rows,
                back - _USUAL_RATIO * ahead,
                node=group["backward_name"].iloc[0],
                **facts,
            )

    def _optimizer(self) -> Iterator[Finding]:
        tables = self._tables
        steps = np.flatnonzero(tables.named(_FUSIBLE_STEP) & tables.is_host & self._counted)
        updates = tables.column("phase") == Phase.OPTIMIZER
        if len(steps) and not (updates & tables.named(_FUSED)).any():
            finding = self._finding("unfused_optimizer", steps, self._dur_ns[steps])
            yield finding._replace(cost_ns=int(self._charged(updates)[1].sum()))

    def _recompiles(self) -> Iterator[Finding]:
        if (self._tables.column("phase") == Phase.COMPILE).any():
            again = compilations_frame(self._tables)
            again = again[again["is_recompile"].fillna(False).astype(bool)]
            rows = self._tables.rows_of(again["event_id"].to_numpy())
            yield self._finding("recompile", rows, again["total_ns"].to_numpy())

    def _fallbacks(self) -> Iterator[Finding]:
        rows = fallback_rows(self._tables)[0]
        rows = rows[self._counted[rows]]
        for calls in split_by(self._tables.column("key"), rows):
            yield self._finding("cpu_fallback", calls, self._dur_ns[calls])

    def _outliers(self) -> Iterator[Finding]:
        steps = self._run.windows.sort_values("dur_ns").drop_duplicates("window", keep="last")
        if len(steps) >= 3:
            usual = int(steps["dur_ns"].median())
            slow = steps[steps["dur_ns"] > _OUTLIER_RATIO * usual][::-1]
            rows, excess = self._tables.rows_of(slow["mark_id"].to_numpy()), slow["dur_ns"].to_numpy() - usual
            facts = {"steps": slow["step"].tolist(), "usual_ns": usual, "longest_ns": steps["dur_ns"].max()}
            yield Finding("outlier_step", int(excess.sum()), rows[rows >= 0], facts)

    def _overhead(self) -> Iterator[Finding]:
        tables = self._tables
        is_frame, is_op = (tables.of_kind(kind) & self._counted for kind in (Kind.PYTHON, Kind.OP))
        added = is_frame * _FRAME_OVERHEAD_NS + is_op * _OP_OVERHEAD_NS
        # Recording can't have taken more than the time that the host was what the step waited for.
        cost_ns = min(int(added.sum()), int(self._charged(tables.is_host)[1].sum()) // 2)
        key = tables.column("key")
        commonest = np.flatnonzero((added > 0) & (key == np.bincount(key, added).argmax()))
        yield Finding("profiler_overhead", cost_ns, commonest, {"frames": is_frame.sum(), "ops": is_op.sum()})

    @cached_property
    def _gaps(self) -> pd.DataFrame:
        """Each stretch in which a device ran nothing, with the work that ended it."""
        tables, parts = self._tables, []
        device = tables.column("worker").astype(np.int64) * 2**16 + tables.column("device")
        for rows in split_by(device, np.flatnonzero(tables.is_work)):
            idle_from = np.maximum.accumulate(tables.end_ns[rows])[:-1]
            gap_ns = tables.column("start_ns")[rows[1:]] - idle_from
            parts.append(pd.DataFrame({"row": rows[1:], "start_ns": idle_from, "dur_ns": gap_ns})[gap_ns > 0])
        return pd.concat(parts).sort_values("start_ns")

    def _syncs(self) -> Iterator[Finding]:
        """A sync costs the lead that the host had, and no more than the GPU then stands idle."""
        tables, gaps = self._tables, self._gaps
        blocks = tables.named(r"(?:cuda|cu|hip)(?:\w*Synchronize|Memcpy(?:WithStream|DtoH\w*)?$)")
        is_op = tables.of_kind(Kind.OP)
        # A copy to pageable memory blocks too, whatever its call is named.
        blocks |= mask_of(tables.cause[tables.named(r"Memcpy DtoH \(Device -> Pageable")], len(tables))
        calls = np.flatnonzero(blocks & self._counted & tables.of_kind(Kind.RUNTIME))
        gap = np.searchsorted(gaps["start_ns"], tables.end_ns[calls], "right") - 1
        idle_until = take((gaps["start_ns"] + gaps["dur_ns"]).to_numpy(), gap)
        drained = (gap >= 0) & (idle_until >= tables.end_ns[calls])
        calls, gap = calls[drained], gap[drained]
        waits = pd.DataFrame({"gap": gap, "row": calls, "ns": self._dur_ns[calls]})
        waits = waits.sort_values("ns").groupby("gap").agg({"row": "last", "ns": "sum"})
        costs = np.minimum(waits["ns"].to_numpy(), gaps["dur_ns"].to_numpy()[waits.index])
        outermost = nearest(tables.parent, is_op & (nearest_above(tables.parent, is_op) < 0))[waits["row"]]
        yield self._finding("blocking_sync", np.where(outermost >= 0, outermost, waits["row"]), costs)

    def _launches(self) -> Iterator[Finding]:
        tables, gaps = self._tables, self._gaps
        rows, gap_ns = gaps["row"].to_numpy(), gaps["dur_ns"].to_numpy()
        launched_late = take(tables.end_ns, tables.cause[rows]) > gaps["start_ns"].to_numpy()
        starved = (
            launched_late
            & self._counted[rows]
            & (self._dur_ns[rows] < _TINY_KERNEL_NS)
            & (gap_ns < _LAUNCH_GAP_NS)
        )
        if starved.sum() >= _LEAST_LAUNCHES:
            median_ns = np.median(self._dur_ns[rows[starved]])
            yield self._finding("launch_bound", rows[starved], gap_ns[starved], median_ns=median_ns)

    def _copies(self) -> Iterator[Finding]:
        rows = np.flatnonzero(
            self._tables.of_kind(Kind.MEMCPY) & self._tables.named(".*Pageable") & self._counted
        )
        yield self._finding("pageable_copy", rows, self._dur_ns[rows])

    def _communication(self) -> Iterator[Finding]:
        yield self._finding("exposed_communication", *self._charged(is_collective(self._tables)))
