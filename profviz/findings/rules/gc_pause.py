"""Python's garbage collector stops the loop."""

from collections.abc import Iterator

from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.event_labels import event_place
from profviz.tables.schema import Kind
from profviz.tables.units import format_ns
from profviz.tables.vocabulary.runtime import CALL_OF_COLLECT, GARBAGE_COLLECTION
from profviz.time.baseline import plain_steps
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.03
_LEAST_HISTORY = 20


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    is_pause = tables.of_kind(Kind.OTHER) & tables.named(f"{GARBAGE_COLLECTION}$")
    cost_ns, rows = inspection.cost_of(is_pause)
    if len(rows):
        figures = {"pauses": len(rows), "longest_ns": inspection.recorded.column("dur_ns")[rows].max()}
        is_called = tables.named(CALL_OF_COLLECT)[tables.parent[rows[0]]] and tables.parent[rows[0]] >= 0
        # One collection says nothing of how often they come. It is left to `outlier_step`.
        if len(rows) == 1 and not is_called and not (plain_steps(tables)["gc_ns"] > cost_ns / 2).any():
            return
        facts = {"caller": tables.parent[rows[0]] if is_called else -1}
        yield Finding(cost_ns, rows, Change(is_pause, 0), figures, facts)


def describe(say: Subject, pauses: int, longest_ns: int, caller: int) -> Words:
    longest, plain = format_ns(longest_ns), plain_steps(say.tables)
    what = f"one pause of {longest}" if pauses == 1 else f"{pauses:,} pauses of up to {longest}"
    problem = f"Python's garbage collector takes {say.its_cost}, in {what}."
    if len(plain) >= _LEAST_HISTORY:
        problem += (
            f" In the steps that were only timed, it takes {format_ns(plain['gc_ns'].mean())} on average."
        )
    if caller >= 0:
        place = event_place(say.tables, caller, ends_sentence=True)
        remedy = f"The loop itself calls gc.collect(){place}. Call it less often, if memory allows."
    elif say.tables.meta.get("gc_frozen"):
        remedy = "The loop makes many objects. With gc.set_threshold(100_000) they are searched less often."
    else:
        remedy = (
            "Call gc.collect() and then gc.freeze() once before the loop, so that the model and the dataset "
            "are no longer searched. Cycles among the objects that exist by then are never freed."
        )
    return Words(problem, remedy, "Without the pauses")
