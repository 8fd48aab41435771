"""The step waits for communication that no computation overlaps."""

from collections.abc import Iterator

from profviz.arrays.indexing import take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.tables.schema import Category
from profviz.time.host_timeline import collectives
from profviz.time.pauses import paused_share
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05
EXPLAINED_BY = ("small_collectives",)
# gloo's threads share the cores with the model, so they can't be hidden behind it as a GPU's can. Well
# bucketed DDP and FSDP jobs on a CPU still wait 5% to 11% of the step, and no remedy removes that.
_LEAST_ON_CPU = 0.15


def find(inspection: Inspection) -> Iterator[Finding]:
    charged = inspection.charged(take(collectives(inspection.tables), inspection.ledger.row, False))
    cost_ns, rows = costliest_first(*charged)
    # On a busy machine, the other ranks wait for a core about as long as this one, which then waits for them.
    usual_share = max(
        paused_share(inspection.recorded), 0 if inspection.tables.is_work.any() else _LEAST_ON_CPU
    )
    if cost_ns > usual_share * inspection.wall_ns:
        change = Change(inspection.tables.of_category(Category.COMMUNICATION), 0)
        yield Finding(cost_ns, rows, change, causes=charged)


def describe(say: Subject) -> Words:
    return Words(
        f"Communication that no computation overlaps takes {say.its_cost}, most in {say.label(say.rows[0])}.",
        "Look for a late rank with pv.load_ranks, or use a larger batch per rank.",
        "If computation hid all of it",
    )
