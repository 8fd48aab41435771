"""One file of a job, reduced to small tables. This is all that leaves the process that read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from profviz.analysis.gpu.devices import TIMES, devices_frame
from profviz.analysis.ranks.calls import collective_calls, is_communication
from profviz.analysis.steps import steps_frame, working_steps
from profviz.analysis.wall.ledger import host_layers, on_one_lane, overlay
from profviz.tables.arrays import Ints, group_numbers, sum_by, take
from profviz.tables.model import Tables
from profviz.tables.nesting import Segments
from profviz.tables.notes import Notes
from profviz.tables.schema import Kind, Phase

NO_EVENT = "(nothing recorded)"
# Of what a rank did between two collectives, the longest parts are kept.
_KEPT_ACTIVITIES = 32


@dataclass(frozen=True, eq=False)
class Digest:
    """Times count from `origin_ns`. A `row` is a position in the file's events."""

    path: str
    rank: int | None
    world_size: int | None
    has_subgroups: bool
    texts: dict[str, str]
    """The metadata that is text, such as `host_name`."""
    processes: frozenset[str]
    origin_ns: int
    start_ns: int
    end_ns: int
    events: int
    notes: Notes
    steps: pd.DataFrame
    """`steps_frame`, with `step` as a column and `is_working`."""
    devices: pd.DataFrame
    """The device figures by step, summed over the rank's GPUs."""
    calls: pd.DataFrame
    """`collective_calls`, with `event_id`."""
    activities: pd.DataFrame
    """Wall time since the call before: `call`, `key`, `ns`, and of the longest event `row`, `module`, ..."""


def digest(tables: Tables, path: str) -> Digest:
    """`tables` has one worker, and at least one event."""
    job = tables.meta.get("distributedInfo")
    job = job if isinstance(job, dict) else {}
    world_size, groups = _count(job.get("world_size")), job.get("pg_config")
    calls = collective_calls(tables)
    steps = steps_frame(tables).drop(columns="worker").reset_index()
    return Digest(
        path=path,
        rank=_count(job.get("rank")),
        world_size=world_size,
        has_subgroups=isinstance(groups, list)
        and any(isinstance(one, dict) and one.get("pg_size", world_size) != world_size for one in groups),
        texts={key: value for key, value in tables.meta.items() if isinstance(value, str)},
        processes=frozenset(tables.events["process"][tables.is_host].unique()),
        origin_ns=int(tables.meta["origin_ns"]),
        start_ns=int(tables.column("start_ns").min()),
        end_ns=int(tables.end_ns.max()),
        events=len(tables),
        notes=tables.notes,
        steps=steps.assign(is_working=steps["step"].isin([*working_steps(tables), *calls["step"].unique()])),
        devices=devices_frame(tables, by="step").groupby("step", as_index=False)[TIMES].sum(),
        calls=calls.assign(event_id=tables.ids_of(calls["row"].to_numpy())),
        activities=_activities(tables, calls["start_ns"].to_numpy()),
    )


def _count(value: Any) -> int | None:
    return int(str(value)) if str(value).isdecimal() and len(str(value)) < 8 else None


def _activities(tables: Tables, arrivals_ns: Ints) -> pd.DataFrame:
    """Collectives are looked through: on a rank that waits, they would hide what its host did meanwhile."""
    members = ~is_communication(tables)
    cuts_ns = np.append(tables.column("start_ns").min(), arrivals_ns)
    layers = [on_one_lane(tables, tables.is_work & members)]
    layers += host_layers(tables, members, tables.steps["mark_id"].to_numpy())
    # A thread that waits for gloo records nothing, which would pass for code of the range around it.
    is_bare = tables.of_kind(Kind.ANNOTATION) & (tables.column("phase") != Phase.DATA)
    gloo = on_one_lane(tables, ~members & tables.is_host)
    edges_ns = np.concatenate([gloo.start_ns, gloo.start_ns + gloo.dur_ns])
    pieces = overlay(layers, np.append(cuts_ns, edges_ns[edges_ns < cuts_ns[-1]]))
    in_gloo = pieces.start_ns < take(
        gloo.start_ns + gloo.dur_ns, np.searchsorted(gloo.start_ns, pieces.start_ns, "right") - 1, 0
    )
    pieces = Segments(*(column[~(in_gloo & take(is_bare, pieces.row, True))] for column in pieces))
    call = np.searchsorted(arrivals_ns, pieces.start_ns, "right")
    event, first = group_numbers(call, pieces.row)
    event_ns = sum_by(event, pieces.dur_ns, len(first))
    longest_first = np.argsort(-event_ns, kind="stable")
    call, row = call[first[longest_first]], pieces.row[first[longest_first]]
    activity, first = group_numbers(call, take(tables.column("key"), row))
    frame = pd.DataFrame(
        {"call": call[first], "ns": sum_by(activity, event_ns[longest_first], len(first)), "row": row[first]}
    )
    frame = frame.sort_values("ns", ascending=False, kind="stable").groupby("call").head(_KEPT_ACTIVITIES)
    rows = frame["row"].to_numpy()
    texts = {
        name: tables.events[name].array.take(rows, allow_fill=True).remove_unused_categories()
        for name in ("key", "kind", "module", "source", "phase")
    }
    return frame.assign(event_id=tables.ids_of(rows), **texts).reset_index(drop=True)
