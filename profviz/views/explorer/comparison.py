"""The tables that the explorer shows of a comparison. web/comparison/types.js describes them."""

from functools import cached_property, lru_cache
from itertools import combinations, pairwise, product
from typing import Literal

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest
from profviz.queries.compare.comparison import VERDICTS, BaseDiff, Comparison
from profviz.queries.compare.trace_comparison import TraceComparison
from profviz.queries.compare.trace_diff import TraceDiff
from profviz.queries.compare.trial import TrialComparison
from profviz.tables.call_tree import GROUP, MODULE
from profviz.tables.naming.labels import distinct_kernel_labels, short_label, without_common_ends
from profviz.tables.schema import PHASES, Kind
from profviz.tables.units import format_ns
from profviz.views.explorer import data_source
from profviz.views.explorer.bars import step_bars
from profviz.views.explorer.data_source import Name, Source, State
from profviz.views.explorer.serialization import Table, floats
from profviz.views.explorer.timeline_layout import lay_out
from profviz.views.palette import FASTER_COLOUR, SLOWER_COLOUR, swatches
from profviz.views.static_pictures import changes_svg
from profviz.views.text.amounts import TIME_METRICS, format_amount, row_texts
from profviz.views.text.comparison_summary import caution_sentences, result_sentences
from profviz.views.text.summary import as_summary
from profviz.views.text.trial_summary import TRIAL_COLUMNS, trial_cells

_STATIC_ROWS = 8
_PAGE_STEPS = 3
# Up to this many sides (the things compared), an HTML page holds the diff of every pair. With more, it holds
# only each side's diff with the first side and with the next.
_MAX_SIDES_FOR_ALL_PAIRS = 5
_RUNS_TABS = {"runs": "Runs", "flames": "Flame graphs"}
_DIFF_TABS = {"flames": "Side by side", "difference": "Difference"}
_TIMELINES_TAB = {"timelines": "Timelines"}


class ComparisonSource(Source):
    kind = "comparison"

    def __init__(
        self,
        comparison: Comparison,
        target: Literal["widget", "page", "pair in page"] = "widget",
        steps: list[list[int]] | None = None,
    ) -> None:
        """`steps` lists the steps that each compared run's timeline can show. By default it shows any.

        An HTML page of several runs holds a diff for each pair of them (the target "pair in page"). To keep
        the file small, such a diff has one metric, no timelines, and no tables by call path or by shapes.
        """
        self._comparison, self._target = comparison, target
        self._is_diff, is_brief = isinstance(comparison, BaseDiff), target == "pair in page"
        omitted = ("path", "shapes") if is_brief else () if self._is_diff else ("path",)
        self.groupings = [by for by in comparison.groupings if by not in omitted]
        self._metrics = comparison.metrics[: 1 if is_brief else None]
        self._has_repeats = "module_group" in comparison.groupings
        # When several runs of one configuration are compared, the timeline shows only the first.
        has_timelines = isinstance(comparison, TraceDiff) and not is_brief
        self._runs = [runs[0] for runs in comparison.sides] if has_timelines else []
        self._steps = steps or [_most_typical_first(run.wall_by_step) for run in self._runs]
        events = sum(len(run.tables) for run in self._runs)
        self._holds_all_steps = target == "widget" and events <= data_source.MAX_HELD_EVENTS
        self.fetches = not (self._is_diff and self._holds_all_steps)
        self._layout = lru_cache(maxsize=2)(lambda side: lay_out(self._runs[side].recorded, "user"))
        self._pair = lru_cache(maxsize=2 if target == "widget" else None)(self._pair_source)
        self.titles = _DIFF_TABS | (_TIMELINES_TAB if has_timelines else {}) if self._is_diff else _RUNS_TABS
        self.makers = {
            "info": self._info,
            "table": self._table,
            "tree": self._tree,
            "steps": self._step_bars,
            "pair": lambda before, after, *name: self._pair(before, after).table(*name),
        }

    def contents(self, tabs: list[str]) -> list[Name]:
        folds = [True, False] if self._has_repeats else [False]
        names: list[Name] = [("info",), *product(["tree"], self._metrics, folds)]
        for side, steps in enumerate(self._steps):
            held = [None] if self._holds_all_steps else steps[: 1 if self._target == "widget" else None]
            names += [("steps", side, step) for step in held]
        names += [("table", by, metric) for metric, by in product(self._metrics, self.groupings)]
        if self._target == "page" and not self._is_diff:
            pairs = _page_pairs(len(self._comparison.sides))
            names += [("pair", *pair, *name) for pair in pairs for name in self._pair(*pair).contents([])]
        return names

    def for_page(self, state: State) -> "ComparisonSource":
        """A copy for an HTML page, with only each run's most typical steps and the step now shown."""
        shown = state.get("timelines", {}).get("steps") or [steps[0] for steps in self._steps]
        held = [
            list(dict.fromkeys([*steps[:_PAGE_STEPS], step]))
            for steps, step in zip(self._steps, shown, strict=True)
        ]
        page = ComparisonSource(self._comparison, "page", held)
        page._sentences = self._sentences
        return page

    def forget(self) -> None:
        self._layout.cache_clear()
        self._pair.cache_clear()

    def still(self, state: State) -> tuple[str, str]:
        comparison, by, metric = self._comparison, state["shared"]["by"], state["shared"]["metric"]
        if self._is_diff:
            table = comparison.table(by, metric).head(_STATIC_ROWS)
            rows = zip(
                row_texts(comparison, table, by, metric)[0], table["delta"], table["verdict"], strict=True
            )
            bars = [
                (label, delta, f"{format_amount(delta, metric, True)}, {verdict}")
                for label, delta, verdict in rows
            ]
        elif isinstance(comparison, TrialComparison):
            times = comparison.runs()["unprofiled_ns"].dropna()
            bars = [(str(label), ns, format_ns(ns)) for label, ns in times.items()]
        else:
            walls = [side.mean() for side in self._traces.run_totals("wall")]
            bars = [(label, ns, format_ns(ns)) for label, ns in zip(comparison.labels, walls, strict=True)]
        text = as_summary([*self._sentences, *caution_sentences(comparison)])
        return text, changes_svg(bars, text.splitlines()[:2])

    @cached_property
    def _sentences(self) -> list[str]:
        return result_sentences(self._comparison)

    @property
    def _traces(self) -> TraceComparison:
        """The comparison, for code that needs traces and never runs for instruction counts."""
        assert isinstance(self._comparison, TraceComparison)
        return self._comparison

    def _pair_source(self, before: int, after: int) -> "ComparisonSource":
        diff = TraceDiff.of_pair(self._traces, before, after)
        return ComparisonSource(diff, "widget" if self._target == "widget" else "pair in page")

    def _info(self) -> Table:
        comparison = self._comparison
        settings, most = comparison.settings(only_safe=True), 400 // len(comparison.sides)
        return swatches() | {
            "colourBy": "phase",
            "caveat": " ".join(caution_sentences(comparison)) or None,
            "labels": comparison.labels,
            "shortLabels": without_common_ends(comparison.labels),
            "sentences": self._sentences,
            "settings": [
                [name, *(str(one)[:most] for one in values)] for name, *values in settings.itertuples()
            ],
            "metrics": [{"name": name, "isTime": name in TIME_METRICS} for name in self._metrics],
            "groupings": self.groupings,
            "hasRepeats": self._has_repeats,
            "isDiff": self._is_diff,
            "verdicts": VERDICTS,
            "offeredSteps": self._steps,
            "holdsAllSteps": self._holds_all_steps,
            "slower": SLOWER_COLOUR,
            "faster": FASTER_COLOUR,
            "runs": None if self._is_diff else self._runs_info(),
        }

    def _runs_info(self) -> Table:
        runs, throughputs = self._traces.runs().loc[list(self._traces.labels)], self._traces.throughputs
        phases = self._traces.table("phase", "wall").set_index("key").reindex(PHASES, fill_value=0.0)
        return {
            "byPhase": [floats(phases.T[phase]) for phase in PHASES],
            "rates": floats(runs["items_per_s"] * runs["ranks"]),
            "pairs": _page_pairs(len(runs)) if self._target == "page" else None,
            # With unlike batches or numbers of ranks, the shortest step is not the best run.
            "isSameWork": runs["items"].nunique() <= 1 and runs["ranks"].nunique() <= 1,
            "unit": throughputs[0].unit if throughputs else None,
            "peaks": floats(runs["peak_bytes"]),
            "diffTabs": list((_DIFF_TABS | (_TIMELINES_TAB if self._target == "widget" else {})).items()),
            "trial": _trial_info(self._traces) if isinstance(self._traces, TrialComparison) else None,
        }

    def _table(self, by: str, metric: str) -> Table:
        comparison = self._comparison
        table = comparison.table(by, metric)
        labels, names = row_texts(comparison, table, by, metric)
        nodes = [comparison.nodes(by, metric, row) for row in table.index]
        return {
            "names": names,
            "labels": labels,
            "costs": [floats(table[side]) for side in comparison.side_columns],
            "changes": _changes(table) if self._is_diff else None,
            "nodes": np.concatenate([np.empty(0), *nodes]).astype(np.int32),
            "nodeStarts": np.cumsum([0, *map(len, nodes)]).astype(np.int32),
        }

    def _tree(self, metric: str, fold: bool) -> Table:
        tree = self._traces.tree(metric, fold) if fold else self._comparison.tree(metric)
        kernels = distinct_kernel_labels(sorted(name for name, kind in tree.labels if kind == Kind.KERNEL))
        numbers = {label: number for number, label in enumerate(dict.fromkeys(tree.labels))}
        return {
            "parent": tree.parent.astype(np.int32),
            "label": np.array([numbers[label] for label in tree.labels], dtype=np.int32),
            "names": [name for name, _ in numbers],
            "labels": [kernels.get(name) or short_label(name, kind) for name, kind in numbers],
            "keepsOrder": np.array([kind in (GROUP, MODULE) for _, kind in numbers]),
            "moved": self._traces.folded_nodes.astype(np.int32) if fold else None,
            "own": list(tree.self_costs.astype(float)),
            "verdict": None if tree.verdict is None else tree.verdict.astype(np.int8),
            # The root's children are nodes 1, 2, ..., one for each phase in order.
            "phase": None if self._is_diff else (nearest(tree.parent, tree.parent == 0) - 1).astype(np.int8),
        }

    def _step_bars(self, side: int, only: int | None) -> Table:
        assert isinstance(self._comparison, TraceDiff)
        run = self._runs[side]
        windows = run.windows.assign(end_ns=run.windows["start_ns"] + run.windows["dur_ns"])
        steps = windows.groupby("step", as_index=False).agg(
            fromNs=("start_ns", "min"), toNs=("end_ns", "max")
        )
        steps = steps.assign(originNs=steps["fromNs"], durNs=steps["step"].map(run.wall_by_step))
        table = step_bars(run.recorded, self._layout(side), steps, only)
        node = self._comparison.nodes_of_events(side)[run.tables.rows_of(table["bars"]["id"])]
        return table | {"node": node.astype(np.int32)}


def _trial_info(trial: TrialComparison) -> Table:
    rows = [
        {
            "label": one.label,
            "side": -1 if one.failure else trial.labels.index(one.label),
            "ns": one.timing.ns.value if one.timing else 0,
            "cells": trial_cells(one),
            "error": str(one.failure or ""),
        }
        for one in trial.outcomes
    ]
    return {"columns": TRIAL_COLUMNS, "rows": rows}


def _changes(table: pd.DataFrame) -> Table:
    return {
        "delta": floats(table["delta"]),
        "ratio": floats(table["ratio"]),
        "calls": [floats(table["before_calls"]), floats(table["after_calls"])],
        "verdict": table["verdict"].cat.codes.to_numpy(),
    }


def _page_pairs(count: int) -> list[tuple[int, int]]:
    if count <= _MAX_SIDES_FOR_ALL_PAIRS:
        return list(combinations(range(count), 2))
    return sorted({*pairwise(range(count)), *((0, other) for other in range(1, count))})


def _most_typical_first(wall_by_step: pd.Series) -> list[int]:
    return list((wall_by_step - wall_by_step.median()).abs().sort_values(kind="stable").index)
