"""The Compilations tab's table: one row for each time that torch.compile ran."""

from profviz.analysis.compilations import compilations_frame
from profviz.tables.model import Tables
from profviz.tables.vocabulary.compiler import TIMED, WHOLE_COMPILE
from profviz.views.explorer.trace.parts import HeldTrace
from profviz.views.explorer.trace.sheets import Field, sheet, with_rows
from profviz.views.explorer.trace.tab import Tab
from profviz.views.explorer.wire import Table

_FIELDS = [
    Field("Id", "compile_id", "text"),
    Field("Kind", "what", "text"),
    Field("Total", "total_ns", "ns", has_bar=True),
    Field("Dynamo", "dynamo_ns", "ns"),
    Field("Guards", "guards_ns", "ns"),
    Field("AOTAutograd", "aot_autograd_ns", "ns"),
    Field("Inductor", "inductor_ns", "ns"),
    Field("Codegen", "codegen_ns", "ns"),
    Field("Build", "build_ns", "ns"),
    Field("Autotune", "autotune_ns", "ns"),
    Field("Other", "other_ns", "ns"),
]


def compilations(held: HeldTrace) -> Table:
    frame = compilations_frame(held.tables)
    rows = zip(frame["kind"], frame["is_recompile"].fillna(False), strict=True)
    frame = frame.assign(what=[f"{kind}, again" if again else kind for kind, again in rows])
    picks = [{"by": "events", "ids": [one]} for one in frame["event_id"]]
    return with_rows([sheet("Compilations", "As in trace.compilations().", frame, _FIELDS, picks)])


def _has_compilations(tables: Tables) -> bool:
    return bool(tables.named(f"{TIMED}|{WHOLE_COMPILE}").any())


TAB = Tab(
    "Compilations",
    90,
    {"compilations": compilations},
    lambda _held, _part: [("compilations",)],
    _has_compilations,
)
