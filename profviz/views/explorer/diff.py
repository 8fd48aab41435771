"""A comparison, answering the queries of the diff's views. web/diff/types.js describes the answers."""

from itertools import product
from typing import Any

import numpy as np

from profviz.analysis.diff.comparison import VERDICTS, Comparison
from profviz.analysis.diff.traces import TraceComparison
from profviz.analysis.relations import Relations
from profviz.tables.calltree import GROUP, MODULE
from profviz.tables.combine import narrow
from profviz.views.explorer.timeline import TimelineQueries
from profviz.views.explorer.wire import Answer, floats
from profviz.views.notebook.stills import changes_svg
from profviz.views.palette import FASTER_COLOUR, SLOWER_COLOUR, swatches
from profviz.views.text.amounts import TIME_METRICS, format_amount, row_texts
from profviz.views.text.diff_summary import diff_sentences
from profviz.views.text.labels import short_label
from profviz.views.text.summary import as_summary

_MAX_ROWS = 400
_STILL_ROWS = 8
# A step with too many events to send is merged to this many pixels.
_TIMELINE_PIXELS = 8000


class DiffSource:
    kind = "diff"

    def __init__(self, comparison: Comparison, max_steps: int | None = None) -> None:
        """`max_steps` limits the steps of each side that the timelines offer."""
        self._comparison = comparison
        self._traces = comparison if isinstance(comparison, TraceComparison) else None
        self.tabs = ["flames", "difference", *(["timelines"] if self._traces else [])]
        self._steps: list[list[int]] = []
        for runs in self._traces.sides if self._traces else ():
            steps = runs[0].wall_by_step
            # The most typical comes first.
            self._steps.append(
                (steps - steps.median()).abs().sort_values(kind="stable").index[:max_steps].tolist()
            )

    def answer(self, query: str, params: dict[str, Any]) -> Answer:
        queries: dict[str, Any] = {
            "info": self._info,
            "table": self._table,
            "tree": self._tree,
            "step": self._step,
        }
        answer: Answer = queries[query](**params)
        return answer

    def questions(self) -> list[tuple[str, dict[str, Any]]]:
        """Every query that the views can ask."""
        metrics, groupings = self._comparison.metrics, self._comparison.groupings
        return [
            ("info", {}),
            *[("table", {"by": by, "metric": metric}) for by, metric in product(groupings, metrics)],
            *[("tree", {"metric": metric}) for metric in metrics],
            *[
                ("step", {"side": side, "step": step})
                for side, steps in enumerate(self._steps)
                for step in steps
            ],
        ]

    def still(self, options: dict[str, Any]) -> tuple[str, str]:
        by, metric = options["table"]["by"], options["table"]["metric"]
        text, table = (
            as_summary(diff_sentences(self._comparison)),
            self._comparison.table(by, metric).head(_STILL_ROWS),
        )
        rows = zip(
            row_texts(self._comparison, table, by, metric)[0], table["delta"], table["verdict"], strict=True
        )
        changes = [
            (label, delta, f"{format_amount(delta, metric, True)}, {verdict}")
            for label, delta, verdict in rows
        ]
        return text, changes_svg(changes, text.splitlines()[:2])

    def _info(self) -> Answer:
        comparison = self._comparison
        settings = comparison.settings()
        return swatches() | {
            "hasPhases": True,
            "caveat": " ".join(comparison.cautions) or None,
            "labels": comparison.labels,
            "sentences": [one for one in diff_sentences(comparison) if one not in comparison.cautions],
            "settings": [[str(value)[:200] for value in row] for row in settings.itertuples()],
            "metrics": [{"name": name, "isTime": name in TIME_METRICS} for name in comparison.metrics],
            "groupings": comparison.groupings,
            "verdicts": VERDICTS,
            "offeredSteps": self._steps,
            "slower": SLOWER_COLOUR,
            "faster": FASTER_COLOUR,
        }

    def _table(self, by: str, metric: str) -> Answer:
        whole = self._comparison.table(by, metric)
        table = whole.head(_MAX_ROWS)
        labels, names = row_texts(self._comparison, table, by, metric)
        nodes = [self._comparison.nodes(by, metric, row) for row in range(len(table))]
        return {
            "names": names,
            "labels": labels,
            "columns": {
                name: floats(table[name])
                for name in ("before", "after", "delta", "ratio", "before_calls", "after_calls")
            },
            "verdict": table["verdict"].cat.codes.to_numpy(),
            "nodes": np.concatenate([np.empty(0), *nodes]).astype(np.int32),
            "nodeStarts": np.cumsum([0, *map(len, nodes)]).astype(np.int32),
            "leftOut": len(whole) - len(table),
        }

    def _tree(self, metric: str) -> Answer:
        parent, labels, before, after, verdict = self._comparison.tree(metric)
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        return {
            "parent": parent.astype(np.int32),
            "label": np.array([numbers[label] for label in labels], dtype=np.int32),
            "names": [name for name, _ in numbers],
            "labels": [short_label(*label) for label in numbers],
            "keepsOrder": np.array([kind in (GROUP, MODULE) for _, kind in numbers]),
            "own": [before.astype(float), after.astype(float)],
            "verdict": verdict.astype(np.int8),
        }

    def _step(self, side: int, step: int) -> Answer:
        """The timeline of one step of a side's first run, from the step's start."""
        assert self._traces is not None
        run = self._traces.sides[side][0]
        window = run.windows[run.windows["step"] == step]
        start_ns, end_ns = window["start_ns"].min(), (window["start_ns"] + window["dur_ns"]).max()
        tables = run.tables
        during = (tables.column("start_ns") >= start_ns) & (tables.column("start_ns") < end_ns)
        part = narrow(tables, during | (run.has_steps & (tables.column("step") == step)))
        part = part.with_columns(start_ns=part.column("start_ns") - start_ns)
        timeline, last_ns = TimelineQueries(part, Relations(part)), part.end_ns.max(initial=1)
        slices = timeline.slices(np.empty(0, dtype=np.int64), "user", [0, last_ns], _TIMELINE_PIXELS, "all")
        node = self._traces.nodes_of_events(side)[tables.rows_of(slices["id"])].astype(np.int32)
        return timeline.lanes("user") | {"slices": slices, "node": node, "durNs": run.wall_by_step[step]}
