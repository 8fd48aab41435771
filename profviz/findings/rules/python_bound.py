"""The step spends long intervals in plain Python, during which no op and no kernel runs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profviz.arrays.forest import closest, holding, nearest, nearest_above
from profviz.arrays.indexing import Ints, Mask, mask_of, sum_by, take
from profviz.arrays.intervals import flattened
from profviz.arrays.nesting import Segments
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase, Resource
from profviz.tables.units import format_share
from profviz.tables.vocabulary.ops import MODEL_OP
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.tables.vocabulary.runtime import SLEEP
from profviz.time.host_timeline import roles
from profviz.time.ledger import Ledger
from profviz.time.pauses import paused_calls, paused_share
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.1
# Ignore Python intervals under 2 ms or 2% of a step. They are normal between ops; see `launch_bound`.
_LONG_NS, _LONG_SHARE = 2_000_000, 0.02
_LEAST_NAMED, _LEAST_AROUND = 0.3, 0.1


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, ledger, role = inspection.tables, inspection.ledger, roles(inspection.tables)
    # Count only time inside Python frames. If none were recorded, a gap between ops could also be a wait.
    is_python = (
        role.is_frame & ~role.in_call & ~role.waits_for_thread & (tables.column("phase") != Phase.COMPILE)
    )
    if not is_python.any() or not inspection.has(MODEL_OP) or not tables.device_measured:
        return
    # Preprocessing calls a small op now and then, so only model ops and GPU calls end an interval of Python.
    is_model = nearest(tables.caller, tables.named(MODEL_OP) | tables.of_kind(Kind.RUNTIME)) >= 0
    ends = (
        (ledger.resource != Resource.HOST)
        | take(is_model, ledger.row, False)
        | np.isin(ledger.phase, (Phase.BACKWARD, Phase.OPTIMIZER))
    )
    stretch = np.cumsum(ends | (np.diff(ledger.window, prepend=-1) != 0))
    in_python = take(is_python & ~paused_calls(tables), ledger.row, False) & ~ends
    python_ns = sum_by(stretch, ledger.dur_ns * in_python, len(stretch) + 1)
    least_ns = max(_LONG_NS, _LONG_SHARE * inspection.wall_ns / inspection.steps)
    pieces = ledger.only(in_python & (python_ns[stretch] >= least_ns))
    cost_ns = int(pieces.dur_ns.sum())
    # On a busy machine the loop also waits for the GIL, while the thread that holds it waits for a core.
    waited_ns = paused_share(inspection.recorded) * inspection.wall_ns
    if cost_ns < max(1, LEAST_SHARE * inspection.wall_ns) or _may_be_waits(inspection, pieces, waited_ns):
        return
    _, roots = costliest_first(*_outermost(tables, pieces.row, pieces.dur_ns, is_model))
    # The frames around the model have a little of this time too. As evidence they would be the whole step.
    is_around = holding(tables.caller, is_model)
    if pieces.dur_ns[is_around[pieces.row]].sum() < _LEAST_AROUND * cost_ns:
        roots = roots[~is_around[roots]]
    during = flattened(Segments(pieces.row, pieces.start_ns, pieces.dur_ns))
    change = Change(mask_of(pieces.row, len(tables)), 0, during=during)
    share, inner = _culprit(tables, roots, pieces.row, pieces.dur_ns)
    facts = {"inner": inner, "has_gpu": tables.is_work.any(), "spent_in": _where_spent(tables, pieces)}
    yield Finding(cost_ns, roots, change, {"function_share": share}, facts)


def _may_be_waits(inspection: Inspection, pieces: Ledger, waited_ns: float) -> bool:
    """Whether waits for a core could make up half of this time, and no one function has it in every step."""
    if 2 * waited_ns < pieces.dur_ns.sum():
        return False
    key = inspection.tables.column("key")[pieces.row]
    by_step = pd.Series(pieces.dur_ns).groupby([key, pieces.window]).sum().unstack(fill_value=0)
    is_everywhere = by_step.shape[1] >= max(2, inspection.steps)
    return not is_everywhere or 2 * by_step.min(axis="columns").sum() * inspection.steps < pieces.dur_ns.sum()


def _where_spent(tables: Tables, pieces: Ledger) -> str:
    """`sleep`, or the package whose own frames have most of this time, or else an empty string."""
    if 2 * pieces.dur_ns[tables.named(SLEEP)[pieces.row]].sum() > pieces.dur_ns.sum():
        return "sleep"
    frames = closest(tables.caller, tables.where("name", parse_frame), pieces.row)
    by_name = (
        pd.Series(pieces.dur_ns).groupby(take(tables.column("name"), frames)).sum().drop(-1, errors="ignore")
    )
    names = [tables.texts("name")[code] for code in by_name.index]
    packages = [
        "" if tables.is_user_frame(name) else name.split("(")[0].split("/")[0].removesuffix(".py")
        for name in names
    ]
    by_package = by_name.groupby(packages).sum()
    package = str(by_package.idxmax()) if 2 * by_package.max() > pieces.dur_ns.sum() else ""
    return package if package.isidentifier() else ""


def _outermost(tables: Tables, rows: Ints, ns: Ints, is_model: Mask) -> tuple[Ints, Ints]:
    """Replace each of `rows` by the outermost Python function around it that runs no op of the model."""
    is_apart = (
        tables.of_kind(Kind.PYTHON) & tables.where("name", parse_frame) & ~holding(tables.caller, is_model)
    )
    root = nearest(tables.caller, is_apart & (nearest_above(tables.caller, is_apart) < 0))[rows]
    return np.where(root >= 0, root, rows), ns


def _culprit(tables: Tables, roots: Ints, rows: Ints, ns: Ints) -> tuple[float, int]:
    """Return the costliest function's share of the time, and the event index of its hottest callee, or -1."""
    key = tables.column("key")
    inside = nearest(tables.caller, mask_of(roots[key[roots] == key[roots[0]]], len(tables))) >= 0
    share = ns[inside[rows]].sum() / ns.sum()
    rows, ns = rows[inside[rows]], ns[inside[rows]]
    by_key = np.bincount(key[rows], ns)
    function = closest(
        tables.caller, tables.where("name", parse_frame), rows[key[rows] == by_key.argmax()][:1]
    )[0]
    is_main = by_key.max() >= _LEAST_NAMED * ns.sum()
    return share, function if is_main and function >= 0 and inside[function] and key[function] != key[
        roots[0]
    ] else -1


def describe(say: Subject, function_share: float, inner: int, has_gpu: bool, spent_in: str) -> Words:
    if has_gpu:
        problem = f"The GPU waits {say.its_cost} for plain Python"
        remedy = (
            "Do that in a DataLoader's workers, on the GPU, or ahead of time if its result never changes."
        )
    else:
        problem = f"Plain Python takes {say.its_cost}"
        remedy = "Write that with tensor ops, or do it ahead of time if its result never changes."
    if spent_in == "sleep":
        remedy = "Take the sleep out of the loop, or wait for what it waits for on another thread."
    elif spent_in:
        if not has_gpu:
            remedy = "Call that less often, or ahead of time if its result never changes."
        remedy += f' Most of it is inside {spent_in}, whose lines user_code="{spent_in}" shows.'
    if function_share < _LEAST_NAMED:
        problem += ", spread over many functions."
    else:
        root, share = say.rows[0], "all" if function_share > 0.995 else format_share(function_share, 1)
        is_users = say.tables.is_user_frame(say.tables.events["name"].iloc[root])
        problem += f", {share} of it in {say.label(root) if is_users else say.placed(root)}."
        problem += f" Its costliest function is {say.label(inner)}." if inner >= 0 else ""
    return Words(problem, remedy, "Without that Python")
