"""Run every rule.

A rule is a module named for its kind of finding. Its `find` gives the findings, and each is listed from
`LEAST_SHARE` of the wall time. `views.text.findings` has the words.
"""

from profviz.analysis.findings import (
    blocking_sync,
    costly_backward,
    cpu_fallback,
    data_loading,
    exposed_communication,
    launch_bound,
    outlier_step,
    pageable_copy,
    profiler_overhead,
    recompile,
    unfused_optimizer,
)
from profviz.analysis.findings.inspection import Finding, Inspection

_RULES = (
    *(data_loading, costly_backward, unfused_optimizer, recompile, cpu_fallback, outlier_step),
    *(profiler_overhead, blocking_sync, launch_bound, pageable_copy, exposed_communication),
)


def all_findings(inspection: Inspection) -> list[tuple[str, Finding]]:
    """Each finding with its kind, the costliest first."""
    found = [
        (rule.__name__.rpartition(".")[2], one)
        for rule in (_RULES if len(inspection.tables) else ())
        for one in rule.find(inspection)
        if one.cost_ns > 0 and one.cost_ns >= rule.LEAST_SHARE * inspection.wall_ns
    ]
    return sorted(found, key=lambda pair: -pair[1].cost_ns)
