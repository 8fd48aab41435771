"""`Tables`: all the data of one trace, with fast NumPy access to the columns of its events."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from profviz.arrays import nesting
from profviz.arrays.indexing import Array, Ints, Mask, gathered, group_numbers, take
from profviz.tables.args import ArgsStore
from profviz.tables.notes import Notes
from profviz.tables.schema import (
    CHARGE_COLUMNS,
    CODE_COLUMNS,
    CYCLE_COLUMNS,
    DEVICE_WORK,
    FILE_COLUMNS,
    HELD_COLUMNS,
    HISTORY_COLUMNS,
    LANE_COLUMNS,
    MEMORY_COLUMNS,
    OUT_OF_MEMORY_COLUMNS,
    SAMPLE_COLUMNS,
    STEP_COLUMNS,
    STEP_FACT_COLUMNS,
    Category,
    GraphPart,
    Kind,
    empty_frame,
)
from profviz.tables.vocabulary.python_frames import looks_like_user_code, parse_frame

FRAMES = (
    "events",
    "steps",
    "links",
    "memory",
    "samples",
    "cycles",
    "charges",
    "files",
    "code",
    "step_facts",
    "history",
    "held",
    "out_of_memory",
)
_DERIVED = {
    "lane": LANE_COLUMNS,
    "end_ns": ["start_ns", "dur_ns"],
    "is_host": ["device"],
    "is_nested": ["device", "is_async"],
    "is_work": ["kind"],
}
# Comparing a column with each of this many codes is still faster than looking every row up.
_MOST_COMPARED = 8
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Tables:
    """An immutable trace. `columns` and `schema` describe its DataFrames.

    A *row* is a position in `events`, and an *id* is its index label. They are equal except in a selection (a
    result of `trace.select`), which keeps the ids of the full trace.
    """

    events: pd.DataFrame
    args: ArgsStore
    meta: dict[str, Any]
    notes: Notes = field(default_factory=Counter)
    steps: pd.DataFrame = field(default_factory=lambda: empty_frame(STEP_COLUMNS))
    links: pd.DataFrame = field(default_factory=pd.DataFrame)
    memory: pd.DataFrame = field(default_factory=lambda: empty_frame(MEMORY_COLUMNS))
    samples: pd.DataFrame = field(default_factory=lambda: empty_frame(SAMPLE_COLUMNS))
    cycles: pd.DataFrame = field(default_factory=lambda: empty_frame(CYCLE_COLUMNS))
    charges: pd.DataFrame = field(default_factory=lambda: empty_frame(CHARGE_COLUMNS))
    files: pd.DataFrame = field(default_factory=lambda: empty_frame(FILE_COLUMNS))
    code: pd.DataFrame = field(default_factory=lambda: empty_frame(CODE_COLUMNS))
    step_facts: pd.DataFrame = field(default_factory=lambda: empty_frame(STEP_FACT_COLUMNS))
    history: pd.DataFrame = field(default_factory=lambda: empty_frame(HISTORY_COLUMNS))
    held: pd.DataFrame = field(default_factory=lambda: empty_frame(HELD_COLUMNS))
    out_of_memory: pd.DataFrame = field(default_factory=lambda: empty_frame(OUT_OF_MEMORY_COLUMNS))
    is_selection: bool = False
    """Whether events were filtered out, in which case nesting and attribution cannot be recomputed."""

    def __len__(self) -> int:
        return len(self.events)

    @property
    def has_only_memory(self) -> bool:
        """True for a memory snapshot, which has allocations and no events."""
        return len(self) == 0 and len(self.memory) > 0

    @property
    def is_linked(self) -> bool:
        """False for a reader's tables, until kernels have been linked to their launches."""
        return "cause_id" in self.events

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the fields. Cached results are large and can be recomputed."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def with_columns(self, **columns: Any) -> "Tables":
        """A copy with event columns added or replaced."""
        tables = replace(
            self, events=pd.DataFrame(self._arrays | columns, index=self.events.index, copy=False)
        )
        tables.__dict__["_arrays"] = self._arrays | {name: tables.events[name].array for name in columns}
        return self._share_caches(tables, columns)

    def with_notes(self, **counts: int) -> "Tables":
        """A copy with these counts added to its notes, which report problems with the trace to the user."""
        return self._share_caches(replace(self, notes=self.notes + Counter(counts)), ())

    def without_unused_args(self) -> "Tables":
        """Drop the arguments of filtered-out events, which `trace.select` alone does not free."""
        if len(self.args) <= len(self):
            return self
        args = self.args.subset(self.column("args_row"))
        return replace(self, args=args).with_columns(args_row=np.arange(len(self)))

    def _share_caches(self, tables: "Tables", changed: Collection[str]) -> "Tables":
        """Copy to `tables` the cached properties that do not depend on the `changed` columns."""
        for name, sources in _DERIVED.items():
            if name in self.__dict__ and not any(column in changed for column in sources):
                tables.__dict__[name] = self.__dict__[name]
        tables.__dict__["_texts"] = {
            name: own for name, own in self._texts.copy().items() if name not in changed
        }
        if "key" not in changed:
            tables.__dict__["_matching_keys"] = self._matching_keys
        return tables

    def column(self, name: str) -> Array:
        """An event column as a NumPy array. Categoricals give their codes, and missing integers give 0."""
        values = self._arrays[name]
        if isinstance(values, pd.Categorical):
            return values.codes
        if isinstance(values, pd.arrays.IntegerArray):
            return values.to_numpy(dtype=np.int64, na_value=0)
        return np.asarray(values)

    def texts(self, name: str) -> list[str]:
        """The categories of a categorical column, indexed by the codes of `column`. Don't modify the list."""
        if name not in self._texts:
            self._texts[name] = self._arrays[name].categories.tolist()
        return self._texts[name]

    def where(self, name: str, test: Callable[[str], object]) -> Mask:
        """True for the events whose text in the column `name` passes `test`. Each text is tested once."""
        return self._of_events(name, self._passing(name, test))

    def named(self, pattern: str) -> Mask:
        """True for events whose `key` (the name without run-specific parts) starts with a regex match."""
        if pattern not in self._matching_keys:
            self._matching_keys[pattern] = self._passing("key", re.compile(pattern).match)
        return self._of_events("key", self._matching_keys[pattern])

    def _passing(self, name: str, test: Callable[[str], object]) -> Mask:
        # The last entry is for a missing text, whose code is -1.
        return np.array([*map(bool, map(test, self.texts(name))), False], dtype=bool)

    def _of_events(self, name: str, passed: Mask) -> Mask:
        codes = np.flatnonzero(passed)
        if len(codes) > _MOST_COMPARED:
            return gathered(passed, self.column(name))
        found, column = np.zeros(len(self), dtype=bool), self.column(name)
        for code in codes.tolist():
            found |= column == code
        return found

    def is_user_frame(self, name: str) -> bool:
        """Whether the Python frame with this name is in user code, as opposed to a library."""
        if (frame := parse_frame(name)) is None:
            return False
        known = self._is_users.get(frame.path)
        return looks_like_user_code(frame.path) if known is None else known

    def of_kind(self, *kinds: Kind) -> Mask:
        kind = self.column("kind")
        found: Mask = np.logical_or.reduce([kind == int(one) for one in kinds])
        return found

    def of_category(self, category: Category) -> Mask:
        found: Mask = self.column("category") == int(category)
        return found

    def rows_of(self, ids: Array) -> Ints:
        """The position in `events` of each event id, or -1 for an id that this trace lacks."""
        if self.ids_are_rows:
            ids = np.asarray(ids, dtype=np.int64)
            return (
                ids
                if len(ids) == 0 or (ids.min() >= -1 and ids.max() < len(self))
                else np.where((ids >= 0) & (ids < len(self)), ids, -1)
            )
        return self.events.index.get_indexer(pd.Index(ids, dtype="int64"))

    def linked(self, *ends: str) -> list[Ints]:
        """For each of `forward`, `backward` or `wrapper`, the row of that end of every link, or -1."""
        return [self.rows_of(self.links[f"{end}_id"].to_numpy()) for end in ends]

    def ids_of(self, rows: Ints) -> Ints:
        return take(self.events.index.to_numpy(), rows)

    def nest(self, members: Mask, leaves: Mask | None = None) -> Ints:
        """Each event's parent when only the spans in the mask `members` are nested by time."""
        rows = np.flatnonzero(members & self.is_nested)
        return nesting.nest(self.lane, self.column("start_ns"), self.end_ns, rows, leaves)

    def with_crossings_mended(self, parent: Ints, members: Mask | None = None) -> Ints:
        """Correct `parent` for spans that overlap without nesting: move each under its true caller.

        The true caller is in `adopter_id`. If `members` is given, only moves among those events are made.
        """
        adopter_id = self.column("adopter_id")
        rows = np.flatnonzero(adopter_id >= 0)
        if len(rows) == 0:
            return parent
        caller, start_ns, now = self.rows_of(adopter_id[rows]), self.column("start_ns"), parent[rows]
        # Keep the current parent if it lies inside the true caller, since it is then the closer ancestor.
        stays = (now >= 0) & (start_ns[now] >= start_ns[caller]) & (self.end_ns[now] <= self.end_ns[caller])
        if members is not None:
            stays |= ~members[rows] | ~members[caller]
        parent = parent.copy()
        parent[rows[~stays]] = caller[~stays]
        return parent

    def self_segments(self, members: Mask) -> nesting.Segments:
        """The intervals of each span's self time, if only the spans in `members` existed."""
        rows = np.flatnonzero(members & self.is_nested)
        return nesting.self_segments(self.lane, self.column("start_ns"), self.end_ns, rows)

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        """Cache the columns: on a small trace, a DataFrame lookup costs more than the work that follows."""
        return {str(name): column.array for name, column in self.events.items()}

    @cached_property
    def _texts(self) -> dict[str, list[str]]:
        return {}

    @cached_property
    def _matching_keys(self) -> dict[str, Mask]:
        return {}

    @cached_property
    def _is_users(self) -> dict[str, bool]:
        return dict(zip(self.files["path"].tolist(), self.files["is_users"].tolist(), strict=True))

    @cached_property
    def ids_are_rows(self) -> bool:
        return len(self) == 0 or int(self.events.index[-1]) == len(self) - 1

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """The cache of functions that are decorated with `cached_per_trace`."""
        return {}

    @cached_property
    def end_ns(self) -> Ints:
        return self.column("start_ns") + self.column("dur_ns")

    @cached_property
    def lane(self) -> Ints:
        """A number for each event's thread or GPU stream (its "lane"), in order of first appearance."""
        numbers, first = group_numbers(*(self.column(name) for name in LANE_COLUMNS))
        return numbers.astype(np.int16 if len(first) < 2**15 else np.int32)

    @cached_property
    def parent(self) -> Ints:
        return self.rows_of(self.column("parent_id"))

    @cached_property
    def caller(self) -> Ints:
        """`parent`, corrected where spans overlap without nesting. A caller may sort after its callee."""
        return self.with_crossings_mended(self.parent)

    @cached_property
    def cause(self) -> Ints:
        return self.rows_of(self.column("cause_id"))

    @cached_property
    def owner(self) -> Ints:
        """The event responsible for each event: a host event's caller, or a kernel's or copy's launch."""
        return np.where(self.is_host, self.caller, self.cause)

    @cached_property
    def holder(self) -> Ints:
        """In a replayed CUDA graph, the span of the op or module that an event was captured in."""
        return self.rows_of(self.column("holder_id"))

    @cached_property
    def launching_op(self) -> Ints:
        """For a kernel or copy, the op that launched it, or in a CUDA graph the op that was captured."""
        op = self.rows_of(self.column("op_id"))
        captured = np.where(take(self.column("graph_part"), self.holder) == GraphPart.CALL, self.holder, -1)
        return np.where(self.is_work & (self.column("captured_phase") >= 0), captured, op)

    @cached_property
    def is_host(self) -> Mask:
        return self.where("device", lambda device: device == "cpu")

    @cached_property
    def is_nested(self) -> Mask:
        """True for the events that are part of a call stack: host spans that are not async."""
        return self.is_host & ~self.column("is_async")

    @cached_property
    def is_work(self) -> Mask:
        """True for device work: kernels, copies and memsets."""
        return self.of_kind(*DEVICE_WORK)

    @cached_property
    def device_measured(self) -> bool:
        """False if the program used a GPU or other device, but the trace has none of its work."""
        return bool(self.is_work.any()) or not (
            self.notes["device_unmeasured"] or self.notes["cuda_not_traced"]
        )


def cached_per_trace(
    compute: Callable[Concatenate[Tables, _Rest], _Result],
) -> Callable[Concatenate[Tables, _Rest], _Result]:
    """Cache a function's result on its `Tables` argument. Callers share the result and must not modify it."""

    @wraps(compute)
    def cached(tables: Tables, /, *args: _Rest.args, **keywords: _Rest.kwargs) -> _Result:
        key = (compute, args, tuple(keywords.items()))
        if key not in tables.memo:
            tables.memo[key] = compute(tables, *args, **keywords)
        result: _Result = tables.memo[key]
        return result

    return cached


def stack_frames(tables: Tables) -> list[str]:
    """The name of every frame in the `call_stack` of an event, an allocation or a failed allocation."""
    frames = (tables.events, tables.memory, tables.held, tables.out_of_memory)
    stacks = [stack for frame in frames for stack in frame["call_stack"].dropna().unique()]
    return list(dict.fromkeys(name for stack in stacks for name in stack.split(";")))
