"""One rank's calls of collectives: kernels that communicate, and gloo's spans on the host."""

import re
from typing import Any

import numpy as np
import pandas as pd

from profviz.analysis.collectives import (
    POINT_TO_POINT,
    bytes_of,
    count_of,
    input_bytes,
    is_collective,
    known_name,
)
from profviz.analysis.gpu.clock import device_clock
from profviz.tables.args import parse_json
from profviz.tables.arrays import Ints, take
from profviz.tables.forest import nearest
from profviz.tables.model import Tables
from profviz.tables.vocabulary.runtime import DEVICE_COLLECTIVE_LABEL

CALL_COLUMNS = {
    "name": "str",
    "family": "str",  # What calls must share to be one collective. Unlike `name`, it needs no launch.
    "group": "str",  # Empty where it was not recorded.
    "seq": "int64",
    "bytes": "Int64",
    **dict.fromkeys(("step", "start_ns", "dur_ns", "row"), "int64"),
}


def collective_calls(tables: Tables) -> pd.DataFrame:
    """In the order of their start."""
    rows = np.flatnonzero(is_collective(tables))
    start_ns = device_clock(tables).start_ns
    rows = rows[np.argsort(start_ns[rows], kind="stable")]
    on_host = tables.is_host[rows]
    launch = np.where(on_host, -1, tables.cause[rows])
    span = np.where(
        on_host, rows, take(nearest(tables.caller, tables.named(DEVICE_COLLECTIVE_LABEL)), launch)
    )
    record = take(nearest(tables.caller, tables.named("record_param_comms")), launch)
    texts, codes = [*tables.texts("name"), ""], tables.column("name")
    calls = [
        _describe(texts[own], texts[around], is_gloo, span_args | record_args | own_args)
        for own, around, is_gloo, own_args, record_args, span_args in zip(
            codes[rows].tolist(),
            take(codes, span).tolist(),
            on_host.tolist(),
            _args(tables, rows),
            # The shapes of this one are of its own bookkeeping.
            (
                args | {"Input Dims": None} if "In msg nelems" in args else {}
                for args in _args(tables, record)
            ),
            _args(tables, span),
            strict=True,
        )
    ]
    frame = pd.DataFrame(calls, columns=list(CALL_COLUMNS)[:5], dtype=object)
    times = {name: tables.column(name)[rows] for name in ("step", "dur_ns")}
    return frame.assign(**times, start_ns=start_ns[rows], row=rows).astype(CALL_COLUMNS)


def _args(tables: Tables, rows: Ints) -> list[dict[str, Any]]:
    texts = tables.args.texts(take(tables.column("args_row"), rows))
    values = (parse_json(text) for text in texts)
    return [value if isinstance(value, dict) else {} for value in values]


def _describe(
    own: str, span: str, is_gloo: bool, args: dict[str, Any]
) -> tuple[str, str, str, int, int | None]:
    called = span.partition(":")[2] or str(args.get("Collective name", ""))
    ran = known_name(re.split("[(<]", own.replace("(anonymous namespace)", ""))[0])
    name = known_name(called) or called or ran or "collective"
    size = _bytes(args)
    family = name if name in POINT_TO_POINT else ran or name
    if is_gloo and name == "all_reduce":
        # gloo runs collectives on several threads, so two may start in either order.
        family = f"{family} {size}"
    label = args.get("Process Group Name", args.get("Process Group ID"))
    group = "" if label is None else f"{label} {args.get('Process Group Ranks', '')}".strip()
    seq = args.get("Seq")
    return name, family, group, seq if type(seq) is int and group and 0 <= seq < 2**63 else -1, size


def _bytes(args: dict[str, Any]) -> int | None:
    """What this rank put in."""
    if "In msg nelems" in args:
        size = bytes_of(count_of(args["In msg nelems"]), args.get("dtype"))
    else:
        size = input_bytes(args.get("Input Dims"), args.get("Input type"))
    return size if size >= 0 else None
