"""A backward node takes far longer than the forward op that made it."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest_above
from profviz.arrays.indexing import Ints, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.event_labels import event_place
from profviz.queries.slow_backward_nodes import costly_pairs
from profviz.tables.args import parse_list
from profviz.tables.model import Tables
from profviz.tables.naming.labels import short_label
from profviz.tables.schema import Category, Phase
from profviz.tables.units import format_ns
from profviz.tables.vocabulary.autograd import (
    EMBEDDING_NODE,
    INDEX_NODE,
    JOINING_NODE,
    LOSS_NODE,
    SLICE_WRITING_NODE,
    SLICING_NODE,
    SORTED_INDEX_KERNEL,
)
from profviz.tables.vocabulary.loop import DENSE_ONLY_STEP, GRADIENT_CLIPPING
from profviz.tables.vocabulary.ops import EMBEDDING, LINEAR, LOSS_GRADIENT, ZEROS
from profviz.time.baseline import MOST_FAULT_NS
from profviz.time.mean_step import steady_steps
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05
EXPLAINED_BY = ("slow_dtype", "too_many_threads", "unbatched_calls")
# A backward normally takes about twice its forward. Only the time beyond that is the finding's cost.
_USUAL_RATIO = 2
_LIBRARY_WORK = [Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION]


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    if tables.links.empty:
        return
    pairs = costly_pairs(tables, on_device=bool((tables.column("op_id") >= 0).any()))
    # The forward of `unbind` and `split` is a free view, and no backward can do less than their one copy.
    # Likewise a loss reads one logit of each row, and must give a gradient to all of them.
    pairs = pairs[~pairs["backward_name"].astype(str).str.match(f"{JOINING_NODE}|{LOSS_NODE}")]
    # Skip the (module group, backward node) pairs that are too cheap to report. A large trace has thousands.
    backward_ns = pairs.groupby("group")["backward"].transform("sum")
    # An embedding's cost may be mostly in the optimizer, which is added below.
    is_embedding = pairs["backward_name"].astype(str).str.match(EMBEDDING_NODE)
    least_ns = np.where(is_embedding, LEAST_SHARE / 10, LEAST_SHARE) * inspection.wall_ns
    for _, group in pairs[backward_ns >= least_ns].groupby("group"):
        rows = group["row"].to_numpy()
        finding = _finding(
            inspection, group.iloc[inspection.on_worst_worker(rows, inspection.under_ns[rows])]
        )
        has_cause = re.match(f"{EMBEDDING_NODE}|{SLICING_NODE}|{INDEX_NODE}", finding.facts["node"])
        if has_cause or finding.cost_ns > _page_faults_ns(inspection):
            yield finding


def _page_faults_ns(inspection: Inspection) -> float:
    """The most that page faults may have cost. On a CPU they slow whichever op gets fresh memory."""
    history, tables = inspection.recorded.history, inspection.tables
    page_faults = history["page_faults"][history["step"].isin(steady_steps(tables))].clip(lower=0).sum()
    return 0 if tables.is_work.any() else float(MOST_FAULT_NS * page_faults)


def _finding(inspection: Inspection, group: pd.DataFrame) -> Finding:
    tables, node = inspection.tables, group["backward_name"].iloc[0]
    rows, ahead_ns, back_ns = (group[name].to_numpy(np.int64) for name in ("row", "forward", "backward"))
    # A kernel that overlaps other work, such as on another GPU, adds less than its duration to the step.
    exposed = min(1.0, inspection.under_ns[rows].sum() / max(1, back_ns.sum()))
    excess_ns = np.round(exposed * (back_ns - _USUAL_RATIO * ahead_ns)).astype(np.int64)
    cost_ns, rows = costliest_first(rows, excess_ns)
    steps, modules = inspection.steps, max(1, group["module"].nunique())
    # With gradient accumulation, a step has several backward passes.
    starts = tables.named(LOSS_GRADIENT) & (tables.column("phase") == Phase.BACKWARD) & inspection.counted
    passes = max(
        steps, int(np.count_nonzero(starts & (tables.column("worker") == tables.column("worker")[rows[0]])))
    )
    inside = inspection.under(rows)
    change = Change(inside, _USUAL_RATIO * ahead_ns.sum() / max(1, back_ns.sum()))
    figures = {
        "backward_ns": exposed * back_ns.sum() / steps,
        "forward_ns": exposed * ahead_ns.sum() / steps,
        "modules": modules,
    }
    # The forward op may be missing (row -1) if `trace.select` has filtered it out.
    forward = tables.rows_of(tables.links["forward_id"].to_numpy()[group.index[:1]])
    forward = forward[forward >= 0]
    is_repeated = len(rows) > passes * modules

    def is_mostly(pattern: str) -> bool:
        chosen = inside & tables.named(pattern)
        own_ns = inspection.under_ns[chosen & ~take(chosen, tables.owner, False)].sum()
        return bool(2 * own_ns > inspection.under_ns[rows].sum())

    facts: dict[str, Any] = {
        "is_repeated": is_repeated,
        "adds_in_turn": is_mostly(SORTED_INDEX_KERNEL),
        "fills_zeros": is_mostly(ZEROS),
        "node": node,
        "op": group["forward_name"].iloc[0],
        "is_library_kernel": np.isin(tables.column("category")[forward], _LIBRARY_WORK).any(),
        "embedding": _embedding(tables, forward) if re.match(EMBEDDING_NODE, node) else None,
    }
    if facts["embedding"] and facts["embedding"].can_be_sparse and not is_repeated:
        # With a sparse gradient, the optimizer no longer passes over the whole table either.
        updates = _updates_of_table(inspection, forward)
        updates_ns = int(inspection.under_ns[updates].sum())
        is_update = inspection.under(updates)
        change = Change(inside | is_update, np.where(is_update, 0, change.scale))
        cost_ns, rows, inside = cost_ns + updates_ns, np.append(rows, updates), change.rows
        figures["optimizer_ns"] = updates_ns / steps
    return Finding(
        cost_ns, rows, change, figures, facts, inspection.charged(take(inside, inspection.ledger.row, False))
    )


def _updates_of_table(inspection: Inspection, forward: Ints) -> Ints:
    """The optimizer's outermost ops whose first input has the shape of the table that `forward` looks up."""
    tables, table = inspection.tables, _input_shapes(inspection.tables, forward, 0)
    on_table = tables.where("shapes", lambda shapes: any(str(one) in table for one in parse_list(shapes)[:1]))
    on_table &= (tables.column("phase") == Phase.OPTIMIZER) & inspection.counted
    return np.flatnonzero(on_table & (nearest_above(tables.owner, on_table) < 0))


class _Embedding(NamedTuple):
    is_tied: bool | None
    """Whether a linear layer's weight has the embedding table's shape. None if shapes were not recorded."""
    is_used_whole: bool
    """Whether another op with a backward takes a tensor of that shape, as a penalty on the weights does."""
    needs_sparse_adam: bool
    clips_gradients: bool

    @property
    def can_be_sparse(self) -> bool:
        return self.is_tied is False and not self.is_used_whole


def _embedding(tables: Tables, forward: Ints) -> _Embedding:
    table = _input_shapes(tables, forward, 0)
    is_tied = bool(table & _input_shapes(tables, np.flatnonzero(tables.named(LINEAR)), 1)) if table else None
    linked = tables.linked("forward")[0]
    others = linked[(linked >= 0) & ~tables.named(EMBEDDING)[linked]]
    return _Embedding(
        is_tied,
        bool(table & _input_shapes(tables, others, 0)),
        *(bool(tables.named(one).any()) for one in (DENSE_ONLY_STEP, GRADIENT_CLIPPING)),
    )


def _input_shapes(tables: Tables, rows: Ints, place: int) -> set[str]:
    """The distinct shapes of input number `place` of the ops `rows`. Empty if shapes were not recorded."""
    inputs = map(json.loads, tables.events["shapes"].iloc[rows].dropna().unique())
    return {str(shapes[place]) for shapes in inputs if isinstance(shapes, list) and len(shapes) > place}


def describe(
    say: Subject,
    backward_ns: float,
    forward_ns: float,
    modules: int,
    node: str,
    op: str,
    is_repeated: bool,
    adds_in_turn: bool,
    fills_zeros: bool,
    is_library_kernel: bool,
    embedding: _Embedding | None,
    optimizer_ns: float = 0,
) -> Words:
    problem = (
        f"{short_label(node)}{event_place(say.tables, say.rows[0], instances=modules)} takes "
        f"{say.cost(backward_ns)}, for {format_ns(forward_ns)} of {short_label(op)} in the forward."
    )
    assumption = "If that backward took only twice as long as its forward"
    if optimizer_ns:
        problem += f" The optimizer spends another {format_ns(optimizer_ns)} on that table."
        assumption = "With a sparse gradient"
    if embedding:
        advice = "look up once a step" if is_repeated else _for_embedding(embedding)
        remedy = f"Each look-up makes a gradient of the whole table: {advice}."
    elif re.match(INDEX_NODE, node) and adds_in_turn:
        remedy = (
            "Its kernel adds up the gradients of a repeated index one after another. For one vector of "
            "integers, write x.index_select(0, indices) instead of x[indices]. That adds them in parallel, "
            "so the last bits may differ between runs."
        )
    elif re.match(SLICE_WRITING_NODE, node) and is_repeated:
        remedy = (
            "Each write into a slice, as in out[i] = y, copies the whole tensor's gradient. "
            "Append the parts to a list, and join them once with torch.stack or torch.cat."
        )
    elif re.match(SLICING_NODE, node) and is_repeated:
        remedy = (
            "Slice or index less often: each use gets a gradient of the whole tensor's size. "
            "In a loop, take all the slices at once: for row in x.unbind(), or x.split(size)."
        )
    elif re.match(SLICING_NODE, node) and fills_zeros:
        remedy = (
            "Even one use gets a gradient of the whole tensor's size. If that tensor is a parameter, "
            "look its rows up with nn.Embedding(sparse=True), and train it with SGD or SparseAdam."
        )
    elif is_library_kernel:
        remedy = "The library's kernel is slow for these inputs: try another dtype, layout or size."
    else:
        remedy = "Look for another way to write that op."
    return Words(problem, remedy, assumption)


def _for_embedding(embedding: _Embedding) -> str:
    """Advice for an embedding. `sparse=True` is no use with tied weights, and Adam does not support it."""
    if embedding.is_tied:
        return (
            "freeze it if it need not learn, or use a larger batch. "
            "It seems tied to a linear layer of the same shape, so a sparse gradient would not help, "
            "and freezing it freezes both"
        )
    if embedding.is_used_whole:
        return (
            "another op seems to use the whole table too, such as a penalty on its weights. "
            "Apply that to the rows that were looked up, and only then try sparse=True with SGD or SparseAdam"
        )
    condition = "if its weights are not tied, " if embedding.is_tied is None else ""
    optimizer = ", and SparseAdam for that table, which updates only the rows in use and has no weight decay"
    clipping = ". Leave that table out of the gradient clipping, which fails on a sparse gradient"
    advice = f"{condition}try sparse=True{optimizer * embedding.needs_sparse_adam}"
    return advice + clipping * embedding.clips_gradients
