"""A backward node takes far longer than the forward op that made it."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.arrays import mask_of
from profviz.tables.forest import subtree_sums
from profviz.tables.schema import Category, Phase
from profviz.tables.vocabulary.runtime import COMPILED_GRAPH

LEAST_SHARE = 0.05
# A backward that takes this many times its forward is marked. Two to three times is usual.
COSTLY_RATIO = 5
_USUAL_RATIO = 2


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, links = inspection.tables, inspection.tables.links
    if links.empty:
        return
    node, forward = (tables.rows_of(links[name].to_numpy()) for name in ("backward_id", "forward_id"))
    outer = np.where(links["wrapper_id"] >= 0, tables.rows_of(links["wrapper_id"].to_numpy()), node)
    outer = np.where(outer >= 0, outer, node)
    # Some nodes are not the gradient of one op: they recompute a checkpoint, and so hold numbered ops,
    # or they compile, run a compiled graph or communicate.
    excuses = (tables.column("sequence_nr") >= 0) & ~mask_of(np.append(node, outer), len(tables))
    excuses &= tables.column("phase") == Phase.BACKWARD
    excuses |= (tables.column("phase") == Phase.COMPILE) | tables.named(COMPILED_GRAPH)
    is_excused = subtree_sums(inspection.up, excuses)[node] > 0
    # DDP's hooks run beside the node, inside its wrapper.
    is_excused |= subtree_sums(inspection.up, tables.of_category(Category.COMMUNICATION))[outer] > 0
    unit = "_device_ns" if (tables.column("op_id") >= 0).any() else "_ns"
    pairs = links[["module", "backward_name"]].assign(
        forward=links[f"forward{unit}"], backward=links[f"backward{unit}"], row=outer, op=forward
    )
    pairs = pairs[(forward >= 0) & inspection.counted[node] & ~is_excused].dropna(
        subset=["forward", "backward"]
    )
    groups = pairs.groupby(["module", "backward_name"], observed=True, dropna=False)
    sums = groups[["forward", "backward"]].sum().reset_index(drop=True)
    excess = sums["backward"] - _USUAL_RATIO * sums["forward"]
    is_costly = (sums["backward"] >= COSTLY_RATIO * sums["forward"]) & (
        excess >= LEAST_SHARE * inspection.wall_ns
    )
    for number in sums.index[is_costly]:
        group = pairs[groups.ngroup() == number]
        rows = group["row"].to_numpy()
        group = group.iloc[inspection.on_worst_worker(rows, inspection.under_ns[rows])]
        rows, ahead_ns, back_ns = (group[name].to_numpy(np.int64) for name in ("row", "forward", "backward"))
        # Work that runs beside other work, as on another GPU, costs the step less than its duration.
        exposed = min(1.0, inspection.under_ns[rows].sum() / max(1, back_ns.sum()))
        yield finding(
            rows,
            np.round(exposed * (back_ns - _USUAL_RATIO * ahead_ns)).astype(np.int64),
            node=group["backward_name"].iloc[0],
            op=group["op"].iloc[0],
            forward_ns=exposed * ahead_ns.sum(),
            backward_ns=exposed * back_ns.sum(),
        )
