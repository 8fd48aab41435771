"""A job, answering the queries of its views. web/job/types.js describes the answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from profviz.analysis.ranks.job import JobTables
from profviz.analysis.ranks.stragglers import stragglers_frame
from profviz.analysis.relations import Relations
from profviz.tables.combine import narrow
from profviz.tables.model import Tables
from profviz.tables.units import format_ns
from profviz.views.explorer.timeline import TimelineQueries
from profviz.views.explorer.wire import Answer, floats
from profviz.views.notebook.stills import changes_svg
from profviz.views.palette import SLOWER_COLOUR, swatches
from profviz.views.text.job_summary import activity_label, job_heading, job_sentences
from profviz.views.text.summary import as_summary

TABS = ["steps", "timeline", "collectives"]
WHOLE = -1
"""The one step of a job that has none."""

_METRICS = {
    "delay_caused_ns": "Delay caused",
    "wait_ns": "Waiting",
    "transfer_ns": "Transfer",
    "wall_ns": "Step time",
    "data": "Data loading",
    "communication": "Exposed communication",
    "compute_ns": "GPU compute",
    "idle_ns": "GPU idle",
}
# No phase has this colour.
_TRANSFER_COLOUR = ("#55629a", "#b9c4e6")
_RANK_FIGURES = ["step_ns", "delay_caused_ns", "wait_ns", "transfer_ns", "times_last", "excess_ns"]
_EMBEDDED_RANKS, _EMBEDDED_STEPS, _STILL_ROWS, _MAX_COLLECTIVES = 4, 3, 8, 5000
# A step with too many events to send is merged to this many pixels.
_TIMELINE_PIXELS = 8000


class JobSource:
    kind = "job"

    def __init__(
        self, job: JobTables, read: Callable[[int], Tables], ranks: list[int], steps: list[int]
    ) -> None:
        """`ranks` and `steps` are those that the timeline starts with, and that a page holds; or empty."""
        self.job, self.read = job, read
        self._late = stragglers_frame(job).set_index("rank")
        self._cells = (job.steps if len(job.steps) else _as_one_step(job)).join(job.wall)
        waiters = job.ranks["wait_ns"].sort_values(ascending=False, kind="stable").index
        telling = [*self._late.index[:1], waiters[0], *self._late.index[1:], *waiters]
        self.ranks = ranks or list(dict.fromkeys(map(int, telling)))[:_EMBEDDED_RANKS]
        self._first_ranks = ranks or self.ranks[:2]
        cost = self._cells.groupby("step").agg({"delay_caused_ns": "sum", "wall_ns": "max"})
        worst = cost.sort_values(list(cost.columns), ascending=False, kind="stable").index
        self._steps = steps or worst[:_EMBEDDED_STEPS].tolist()

    def answer(self, query: str, params: dict[str, Any]) -> Answer:
        queries: dict[str, Any] = {"info": self._info, "collectives": self._collectives, "step": self._step}
        answer: Answer = queries[query](**params)
        return answer

    def questions(self) -> list[tuple[str, dict[str, Any]]]:
        """What a page holds. It can't hold every timeline, so `info` says which."""
        timelines = [("step", {"rank": rank, "step": step}) for rank in self.ranks for step in self._steps]
        return [("info", {}), ("collectives", {}), *timelines]

    def still(self, options: dict[str, Any]) -> tuple[str, str]:
        text = as_summary(job_sentences(self.job))
        if len(self._late):
            times, what = self._late["delay_caused_ns"], "delay caused"
        else:
            times, what = self._cells["wall_ns"].groupby("rank").mean().sort_values(ascending=False), "a step"
        bars = [
            (f"rank {rank}", ns, f"{format_ns(ns)} {what}") for rank, ns in times.head(_STILL_ROWS).items()
        ]
        return text, changes_svg(bars, text.splitlines()[:4])

    def _info(self) -> Answer:
        job = self.job
        ranks = job.ranks.join(self._late[["key", "kind", "excess_ns"]])
        steps = sorted(set(self._cells.index.get_level_values("step")))
        grid = self._cells.reindex(pd.MultiIndex.from_product([ranks.index, steps]))
        metrics = [
            {"title": title, "values": values}
            for name, title in _METRICS.items()
            if name in grid and (np.nan_to_num(values := floats(grid[name])).any() or name == "wall_ns")
        ]
        return swatches() | {
            "hasPhases": True,
            "caveat": " ".join(
                one.message for one in job.notes if one.kind.startswith("rank_") and one.is_fault
            )
            or None,
            "sentences": job_heading(job),
            "notes": [[one.kind.replace("_", " "), one.message] for one in job.notes],
            "ranks": ranks.index.tolist(),
            "stepNumbers": steps,
            "metrics": metrics,
            "figures": {name: floats(ranks[name]) for name in _RANK_FIGURES},
            "causes": list(map(activity_label, ranks["key"], ranks["kind"])),
            "first": {"ranks": self._first_ranks, "step": self._steps[0]},
            "embedded": {"ranks": self.ranks, "steps": self._steps},
            "waiting": SLOWER_COLOUR,
            "transfer": _TRANSFER_COLOUR,
        }

    def _collectives(self) -> Answer:
        """One row for each, of those with the most waiting."""
        calls = self.job.calls.sort_values("wait_ns", ascending=False, kind="stable")
        whole = calls.drop_duplicates("collective")
        table = whole.head(_MAX_COLLECTIVES).sort_values("collective")
        columns = [
            "collective",
            "step",
            "bytes",
            "ranks",
            "rank",
            "last_rank",
            "wait_ns",
            "transfer_ns",
            "dur_ns",
        ]
        origin_ns = self._cells.groupby("step")["start_ns"].min().reindex(table["step"]).to_numpy()
        return {
            "names": table["name"].tolist(),
            "columns": {name: floats(table[name]) for name in columns}
            | {"start_ns": floats(table["start_ns"] - origin_ns)},
            "leftOut": len(whole) - len(table),
        }

    def _step(self, rank: int, step: int) -> Answer:
        """One rank's step, from the moment at which the first rank began it."""
        if (rank, step) not in self._cells.index:
            return {"lanes": None}
        job, tables = self.job, self.read(rank)
        cells = self._cells.xs(step, level="step")
        origin_ns = int(cells["start_ns"].min())
        start_ns, dur_ns = (int(cells[name][rank]) for name in ("start_ns", "dur_ns"))
        # Each cycle has an offset of its own, and the trace's times count from its first cycle's origin.
        files = job.files[job.files["rank"] == rank]
        file = int(files.index[max(0, int((files["start_ns"] <= start_ns).sum()) - 1)])
        shift_ns = int(files["shift_ns"][file]) + tables.meta["origin_ns"] - job.digests[file].origin_ns
        times_ns = tables.column("start_ns") + shift_ns
        keep = (times_ns >= start_ns) & (times_ns <= start_ns + dur_ns) & (tables.column("step") < 0)
        keep |= (tables.column("step") == step) | (step == WHOLE)
        part = narrow(tables.with_columns(start_ns=times_ns - origin_ns), keep)
        window = [min(0, part.column("start_ns").min(initial=0)), part.end_ns.max(initial=1)]
        timeline = TimelineQueries(part, Relations(part))
        calls = job.calls[(job.calls["rank"] == rank) & job.calls["event_id"].isin(part.events.index)]
        return timeline.lanes("user") | {
            "slices": timeline.slices(np.empty(0, dtype=np.int64), "user", window, _TIMELINE_PIXELS, "all"),
            "durNs": int(cells["wall_ns"][rank]),
            "calls": {
                "names": calls["name"].tolist(),
                "start": floats(calls["start_ns"] - origin_ns),
                "dur": floats(calls["dur_ns"]),
                "wait": floats(calls["wait_ns"]),
                "waitedFor": floats(calls["waited_for"]),
            },
        }


def _as_one_step(job: JobTables) -> pd.DataFrame:
    files = job.files.groupby("rank")
    start_ns = files["start_ns"].min()
    whole = job.ranks.assign(step=WHOLE, start_ns=start_ns, dur_ns=files["end_ns"].max() - start_ns)
    return whole.assign(wall_ns=whole["dur_ns"]).set_index("step", append=True)
