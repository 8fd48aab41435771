"""Queries that the rules share. Most read the ledger, which attributes the steps' wall time to events."""

from functools import cached_property

import numpy as np

from profviz.arrays.forest import nearest, subtree_sums
from profviz.arrays.indexing import Ints, Mask, group_numbers, mask_of, split_by, sum_by, take
from profviz.arrays.intervals import Coverage, flattened
from profviz.arrays.nesting import Segments
from profviz.tables.device_clock import device_clock
from profviz.tables.gpu_work import Gaps, gaps_between, gpus
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase, Resource
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX
from profviz.time.ledger import full_ledger, wall_windows
from profviz.time.mean_step import in_mean_step, mean_ledger, mean_step_events, step_count

_MOST_OF_LOOP = 2 / 3


def costliest_first(rows: Ints, costs_ns: Ints) -> tuple[int, Ints]:
    """Return the total of `costs_ns`, and the distinct event indices `rows`, sorted by descending cost."""
    group, first = group_numbers(rows)
    order = np.argsort(-sum_by(group, costs_ns, len(first)), kind="stable")
    return int(costs_ns.sum()), rows[first[order]]


class Inspection:
    """The trace as passed to each rule. Costs are totals over the averaged steps, or else the whole trace."""

    def __init__(self, recorded: Tables, tables: Tables) -> None:
        self.recorded, self.tables = recorded, tables
        """The trace as it was recorded, and the one to measure the mean step in. Their rows are the same."""
        self.ledger = mean_ledger(tables)
        self.steps, self.wall_ns = step_count(tables), int(self.ledger.dur_ns.sum())
        self.counted: Mask = mean_step_events(tables) & (tables.column("phase") != Phase.COMPILE)
        """A mask of the events in the averaged steps, on every worker, without those of compilation."""

    def cost_of(self, events: Mask) -> tuple[int, Ints]:
        """Return these events' total wall time (children excluded), and their indices, costliest first."""
        return costliest_first(*self.charged(take(events, self.ledger.row, False)))

    def charged(self, pieces: Mask) -> tuple[Ints, Ints]:
        """The event index and duration of each wall-time interval in the mask `pieces` that has an event."""
        chosen = pieces & (self.ledger.row >= 0)
        return self.ledger.row[chosen], self.ledger.dur_ns[chosen]

    def has(self, pattern: str) -> bool:
        """Whether the averaged steps have an event whose normalized name matches the regex `pattern`."""
        return bool((self.tables.named(pattern) & self.counted).any())

    @cached_property
    def under_ns(self) -> Ints:
        """Each event's wall time in the averaged steps, including everything that it called or launched."""
        ledger = full_ledger(self.tables)
        is_steady = in_mean_step(self.tables, wall_windows(self.tables)["step"].to_numpy())
        return subtree_sums(
            self.tables.owner, sum_by(ledger.row, ledger.dur_ns * is_steady[ledger.window], len(self.tables))
        )

    def under(self, rows: Ints) -> Mask:
        """These events, and all that they called or launched."""
        return nearest(self.tables.owner, mask_of(rows, len(self.tables))) >= 0

    def with_backward(self, events: Mask) -> Mask:
        """These events, the backward nodes of their ops, and all that either called or launched."""
        tables, members = self.tables, nearest(self.tables.owner, events) >= 0
        forward, node, wrapper = tables.linked("forward", "backward", "wrapper")
        return members | self.under(np.where(wrapper >= 0, wrapper, node)[take(members, forward, False)])

    def loops_over(self, members: Mask) -> Mask:
        """The Python frames that do little else than run the `members`. Their own time is that of the loop,
        of autograd's engine between its nodes, and of freeing the graph.
        """
        tables, is_node = self.tables, self.tables.named(WRAPPER_PREFIX)
        is_frame, dur_ns = tables.of_kind(Kind.PYTHON), tables.column("dur_ns")
        nodes, own = (sum_by(tables.caller, one, len(tables)) for one in (is_node, is_node & members))
        engines = is_frame & (own > _MOST_OF_LOOP * nodes)
        is_outermost = (members | engines) & ~take(members | engines, tables.caller, False)
        in_members_ns = subtree_sums(tables.caller, dur_ns * is_outermost)
        found: Mask = is_frame & (in_members_ns > _MOST_OF_LOOP * dur_ns)
        return found

    def on_worst_worker(self, rows: Ints, costs_ns: Ints) -> Ints:
        """Positions in `rows` of the costliest process's events. Parallel processes' costs don't add."""
        parts = split_by(self.tables.column("worker")[rows], np.arange(len(rows)))
        return max(parts, key=lambda part: costs_ns[part].sum(), default=rows[:0])

    @cached_property
    def gaps(self) -> list[Gaps]:
        """For each GPU, the idle gaps between its first and last kernel or copy."""
        start_ns, end_ns, _ = device_clock(self.tables)
        return [
            gaps_between(rows, start_ns[rows], end_ns[rows], start_ns[rows[0]], end_ns[rows].max())
            for _, _, rows in gpus(self.tables)
        ]

    def stalled(self, stretches: Segments, *resources: Resource) -> tuple[Ints, Ints]:
        """Return the `row` of each GPU-idle interval in `stretches`, and its wall time spent on `resources`.

        Wall time counts once however many GPUs are idle, and not at all while another GPU is working.
        """
        tables, ledger, windows = self.tables, self.ledger, wall_windows(self.tables)
        ledger = ledger.only(np.isin(ledger.resource, resources))
        found = [(stretches.row[:0], stretches.dur_ns[:0])]
        for own in split_by(tables.column("worker")[stretches.row], np.arange(len(stretches.row))):
            worker = tables.events["worker"].iloc[stretches.row[own[0]]]
            pieces = ledger.only((windows["worker"] == worker).to_numpy()[ledger.window])
            layer = flattened(stretches.only(own))
            covered = Coverage(pieces.start_ns, pieces.start_ns + pieces.dur_ns)
            found.append((layer.row, covered.within(layer.start_ns, layer.end_ns)))
        rows, ns = map(np.concatenate, zip(*found, strict=True))
        return rows[ns > 0], ns[ns > 0]
