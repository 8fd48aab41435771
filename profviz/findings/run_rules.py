"""Run every rule in `rules`, predict what each remedy would save, and merge findings that have one cause."""

import pkgutil
from importlib import import_module
from types import ModuleType

import numpy as np

from profviz.findings import rules
from profviz.findings.finding import Finding
from profviz.findings.inspection import Inspection
from profviz.tables.model import Tables, cached_per_trace
from profviz.time.pauses import paused_share
from profviz.time.replay.wait_graph import can_replay
from profviz.time.replay.what_if import Change, mean_step_saving_ns
from profviz.time.steady import steadiness
from profviz.time.true_step import overhead, true_step, without_overhead

# Advice on faster kernels is left out if it saves less than this share of what the best remedy saves.
_ABOUT_KERNELS, _LEAST_OF_BEST = ("fusible_elementwise", "misaligned_matmul", "no_tensor_cores"), 0.07
# Finding A explains B if over this share of B's cost is in A's events, or in what they call or launch.
_SAME_CAUSE = 0.75
# These findings blame a call for being slow, and any call is slow if its thread loses the core meanwhile.
_LIKE_A_PAUSE = (
    *("allocator_stall", "blocking_sync", "costly_backward", "dominant_kernel"),
    *("python_bound", "unfused_optimizer"),
)
_FEW_STEPS = 3


def rule_of(kind: str) -> ModuleType:
    return import_module(f"{rules.__name__}.{kind}")


@cached_per_trace
def all_findings(tables: Tables) -> list[Finding]:
    """Run every rule and return the findings, by their cost or their saving, whichever is less."""
    inspection, found = Inspection(tables, true_step(tables)), []
    for _, kind, _ in pkgutil.iter_modules(rules.__path__) if len(tables) else ():
        found += [
            one._replace(kind=kind, saving_ns=_saving_ns(inspection.tables, one))
            for one in _notable(kind, inspection)
            if kind not in _LIKE_A_PAUSE or _holds_without_pauses(kind, one, inspection)
        ]
    best = max(found, key=lambda one: one.saving_ns or 0, default=None)
    # Drop `change`, which holds arrays with an element for every event. `change_for` makes it again.
    found = [
        one._replace(change=None) for one in found if best and _is_worth_trying(inspection.tables, one, best)
    ]
    # These two describe the recording, and no remedy of theirs shortens the step. But without a steady step,
    # all other figures are estimates, and the first thing to do is to record one.
    last = ["profiler_overhead", *["startup"] * bool(steadiness(tables)["is_steady"].any())]
    return sorted(
        _merged(inspection, found),
        key=lambda one: (
            one.kind in last,
            -(one.cost_ns if one.saving_ns is None else min(one.cost_ns, one.saving_ns)),
        ),
    )


def change_for(tables: Tables, finding: Finding) -> Change | None:
    """What the remedy of one of `all_findings` is assumed to do."""
    again = _notable(finding.kind, Inspection(tables, true_step(tables)))
    return next(one.change for one in again if np.array_equal(one.rows, finding.rows))


def _is_worth_trying(tables: Tables, finding: Finding, best: Finding) -> bool:
    if (
        finding.kind not in _ABOUT_KERNELS
        or finding.saving_ns is None
        or not finding.change
        or not best.change
    ):
        return True
    if finding.saving_ns >= _LEAST_OF_BEST * (best_ns := best.saving_ns or 0):
        return True
    # Faster kernels gain little while the GPU waits for the host. After that is mended, they may gain much.
    return mean_step_saving_ns(tables, best.change, finding.change) > 2 * best_ns


def _notable(kind: str, inspection: Inspection) -> list[Finding]:
    least_ns = max(1, rule_of(kind).LEAST_SHARE * inspection.wall_ns)
    return [one for one in rule_of(kind).find(inspection) if one.cost_ns >= least_ns]


def _holds_without_pauses(kind: str, finding: Finding, inspection: Inspection) -> bool:
    """Whether the finding would also be made if the loop had never waited for a core."""
    if not paused_share(tables := inspection.recorded):
        return True
    # A pause is found by comparing a call with its like, which a call that runs once in few steps lacks.
    if inspection.steps < _FEW_STEPS and finding.cost_ns < paused_share(tables) * inspection.wall_ns:
        return False
    own_core = Inspection(tables, without_overhead(tables, overhead(tables).ns, cuts_pauses=True))
    return any(np.isin(one.rows, finding.rows).any() for one in _notable(kind, own_core))


def _saving_ns(tables: Tables, finding: Finding) -> int | None:
    if finding.change is None or not tables.device_measured or not can_replay(tables):
        return None
    return max(0, mean_step_saving_ns(tables, finding.change))


def _merged(inspection: Inspection, found: list[Finding]) -> list[Finding]:
    kept = dict(enumerate(found))
    for number, effect in enumerate(found):
        kinds = getattr(rule_of(effect.kind), "EXPLAINED_BY", ())
        for other, cause in kept.items():
            if cause.kind in kinds and _explains(inspection, cause, effect):
                kept[other] = cause._replace(effects=(*cause.effects, effect))
                del kept[number]
                break
    return list(kept.values())


def _explains(inspection: Inspection, cause: Finding, effect: Finding) -> bool:
    rows, ns = effect.causes or (effect.rows, np.ones(len(effect.rows)))
    return bool(ns[inspection.under(cause.rows)[rows]].sum() > _SAME_CAUSE * ns.sum())
