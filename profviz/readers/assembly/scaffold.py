"""Give a saved trace back the columns that a reader fills for the analysis, from its events' arguments."""

import numpy as np

from profviz.analysis.linking.launches import lost_launches, relink_launches
from profviz.readers.assembly.records import Records
from profviz.tables.arrays import categorical
from profviz.tables.model import Tables


def with_scaffold(tables: Tables, *, relink: bool) -> Tables:
    """`tables` must be whole. With `relink`, launches are matched again, within each worker."""
    records, row = Records(), tables.column("args_row")
    for block in tables.args.blocks:
        records.add_spans((), block.unpack())
    spans = {name: records.spans.so_far(name)[row] for name in ("order", "forward_thread", "call_stack")}
    drawn = tables.links[tables.links["how"] == "arrow"]
    forward, node = drawn["forward_id"].to_numpy(), drawn["backward_id"].to_numpy()
    arrow, worker = np.full(len(tables), -1, dtype=np.int64), tables.column("worker")
    arrow[node] = np.where(worker[forward] == worker[node], forward, -1)
    tables = tables.with_columns(
        order=spans["order"],
        forward_thread=spans["forward_thread"],
        torch_thread=np.full(len(tables), -1, dtype=np.int8),
        arrow_id=arrow,
        call_stack=categorical(spans["call_stack"], [text or None for text in records.call_stacks.values()]),
        lost_work=lost_launches(tables, tables.cause),
    )
    return relink_launches(tables, records.spans.so_far("correlation")[row]) if relink else tables
