"""`JobSource` supplies the explorer with the tables of a job. web/job/types.js describes them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, take
from profviz.queries.ranks.job import JobTables
from profviz.queries.ranks.redaction import redacted_job
from profviz.queries.ranks.stragglers import Lateness
from profviz.tables.columns import EVENT_COLUMNS
from profviz.tables.model import Tables
from profviz.tables.notes.ranks import FAULTS as RANK_FAULTS
from profviz.tables.redaction.texts import Redactor
from profviz.tables.redaction.traces import redacted
from profviz.tables.units import format_ns
from profviz.time.step_stages import step_index
from profviz.views.explorer import data_source
from profviz.views.explorer.bars import step_bars
from profviz.views.explorer.data_source import Name, Source, State
from profviz.views.explorer.serialization import Table, floats
from profviz.views.explorer.timeline_layout import lay_out
from profviz.views.palette import SLOWER_COLOUR, swatches
from profviz.views.static_pictures import changes_svg
from profviz.views.text.job_summary import activity_label, job_heading, job_sentences
from profviz.views.text.summary import as_summary

WHOLE = -1
"""The step number that stands for the whole trace. It shows collectives that are outside every step."""

_METRICS = {
    "delay_caused_ns": "Delay caused",
    "wait_ns": "Waiting",
    "transfer_ns": "Transfer",
    "bubble_ns": "Pipeline bubble",
    "wall_ns": "Step time",
    "data": "Data loading",
    "communication": "Exposed communication",
    "compute_ns": "GPU compute",
    "idle_ns": "GPU idle",
}
# The colour of a collective's transfer time, in the light and the dark theme. No phase uses this colour.
_TRANSFER_COLOUR = ("#55629a", "#b9c4e6")
_RANK_FIGURES = ["step_ns", "delay_caused_ns", "wait_ns", "transfer_ns", "times_last", "excess_ns"]
_EMBEDDED_RANKS, _EMBEDDED_STEPS, _STILL_ROWS, _MAX_COLLECTIVES = 4, 3, 8, 5000
# A page holds every rank in every step if there are no more such pairs and events than this.
_SMALL_JOB_CELLS, _SMALL_JOB_EVENTS = 64, 150_000


class JobSource(Source):
    kind = "job"

    def __init__(
        self,
        job: JobTables,
        read: Callable[[int], Tables],
        ranks: list[int],
        steps: list[int],
        is_page: bool = False,
    ) -> None:
        """The timeline opens with `ranks` and `steps`, and a page embeds them. Empty means the default."""
        self.job, self.read = job, read
        self._late = Lateness(job).stragglers().set_index("rank")
        self._cells = (job.steps if len(job.steps) else _as_one_step(job)).join(job.wall)
        waiters = job.ranks["wait_ns"].sort_values(ascending=False, kind="stable").index
        notable_ranks = [*self._late.index[:1], waiters[0], *self._late.index[1:], *waiters]
        is_small = len(self._cells) <= _SMALL_JOB_CELLS and job.files["events"].sum() <= _SMALL_JOB_EVENTS
        most_ranks, most_steps = (None, None) if is_small else (_EMBEDDED_RANKS, _EMBEDDED_STEPS)
        self.ranks = ranks or list(dict.fromkeys(map(int, notable_ranks)))[:most_ranks]
        self._first_ranks = ranks or self.ranks[:2]
        cost = self._cells.groupby("step").agg({"delay_caused_ns": "sum", "wall_ns": "max"})
        worst = cost.sort_values(list(cost.columns), ascending=False, kind="stable").index
        self._steps = steps or worst[:most_steps].tolist()
        self._is_page = is_page
        numbers = self._cells.index.get_level_values("step")
        self._offers_whole = WHOLE not in numbers and not job.calls["step"].isin(numbers).all()
        self._page_steps = list(dict.fromkeys([*self._steps, *[WHOLE] * self._offers_whole]))
        self._holds_all = bool(job.files["events"].sum() <= data_source.MAX_HELD_EVENTS) and not is_page
        self.fetches = not self._holds_all
        self._layout = lru_cache(maxsize=2)(lambda rank: lay_out(read(rank), "user"))
        self.titles = {"steps": "Steps", "timeline": "Timeline", "collectives": "Collectives"}
        self.makers = {"info": self._info, "collectives": self._collectives, "steps": self._step_bars}

    def contents(self, tabs: list[str]) -> list[Name]:
        timelines: list[Name]
        if self._holds_all:
            timelines = [("steps", rank, None) for rank in dict.fromkeys([*self.ranks, *self.job.cycles])]
        elif self._is_page:
            timelines = [("steps", rank, step) for rank in self.ranks for step in self._page_steps]
        else:
            timelines = [("steps", rank, self._steps[0]) for rank in self._first_ranks]
        return [("info",), ("collectives",), *timelines]

    def for_page(self, state: State) -> "JobSource":
        """A copy for an HTML page, with the default ranks and steps plus those that are currently shown."""
        shown = state.get("shared", {})
        ranks = list(dict.fromkeys([*self.ranks, *shown.get("ranks", [])]))
        steps = list(dict.fromkeys([*self._steps, shown.get("step", self._steps[0])]))
        page = JobSource(self.job, self.read, ranks, steps, is_page=True)
        page._first_ranks = self._first_ranks
        return page

    def redacted(self) -> tuple["JobSource", Redactor]:
        """A redacted copy with the same ranks and steps, and the redactor that was used."""
        job, redactor = redacted_job(self.job, list(map(self.read, self.ranks)))

        @lru_cache(maxsize=2)
        def read(rank: int) -> Tables:
            return redacted(self.read(rank), redactor, with_arguments=False)

        other = JobSource(job, read, self.ranks, self._steps)
        other._first_ranks = self._first_ranks
        return other, redactor

    def forget(self) -> None:
        self._layout.cache_clear()

    def still(self, state: State) -> tuple[str, str]:
        text = as_summary(job_sentences(self.job))
        if len(self._late):
            times, what = self._late["delay_caused_ns"], "delay caused"
        else:
            times, what = self._cells["wall_ns"].groupby("rank").mean().sort_values(ascending=False), "a step"
        bars = [
            (f"rank {rank}", ns, f"{format_ns(ns)} {what}") for rank, ns in times.head(_STILL_ROWS).items()
        ]
        return text, changes_svg(bars, text.splitlines()[:4])

    def _info(self) -> Table:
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
            "colourBy": "phase",
            "caveat": " ".join(one.message for one in job.notes if one.kind in RANK_FAULTS) or None,
            "sentences": job_heading(job),
            "notes": [[one.kind.replace("_", " "), one.message] for one in job.notes],
            "ranks": ranks.index.tolist(),
            "stepNumbers": steps,
            "asides": _asides(job),
            "offersWhole": self._offers_whole,
            "metrics": metrics,
            "figures": {name: floats(ranks[name]) for name in _RANK_FIGURES},
            "causes": list(map(activity_label, ranks["key"], ranks["kind"])),
            "first": {"ranks": self._first_ranks, "step": self._steps[0]},
            "embedded": {"ranks": self.ranks, "steps": self._page_steps} if self._is_page else None,
            "holdsAllSteps": self._holds_all,
            "waiting": SLOWER_COLOUR,
            "transfer": _TRANSFER_COLOUR,
        }

    def _collectives(self) -> Table:
        """One row per collective. If there are too many, those with the most waiting are kept."""
        calls = self.job.calls.sort_values("wait_ns", ascending=False, kind="stable")
        whole = calls.drop_duplicates("collective")
        table = whole.head(_MAX_COLLECTIVES).sort_values("collective")
        columns = [
            "collective",
            "step",
            "bytes",
            "ranks",
            "rank",
            "event_id",
            "last_rank",
            "wait_ns",
            "transfer_ns",
            "dur_ns",
        ]
        origin_ns = (
            self._cells.groupby("step")["start_ns"].min().reindex(table["step"], fill_value=0).to_numpy()
        )
        return {
            "names": table["name"].tolist(),
            "columns": {name: floats(table[name]) for name in columns}
            | {"start_ns": floats(table["start_ns"] - origin_ns)},
            "leftOut": len(whole) - len(table),
        }

    def _step_bars(self, rank: int, only: int | None) -> Table:
        """The bars of a rank's steps. Time 0 of each step is when the earliest rank began it."""
        job, tables = self.job, self.read(rank)
        began_ns = self._cells["start_ns"].groupby("step").min()
        own = self._cells[self._cells.index.get_level_values("rank") == rank].droplevel("rank")
        # A rank may have one file per profiling cycle, each with its own offset to the clock that all ranks
        # share. The rank's times count from its first file, so find the right offset for each step.
        files = job.files[job.files["rank"] == rank]
        origins_ns = np.array([job.digests[file].origin_ns for file in files.index])
        shifts_ns = files["shift_ns"].to_numpy() + (tables.meta["origin_ns"] - origins_ns)
        shift_ns = shifts_ns[(np.searchsorted(files["start_ns"], own["start_ns"], "right") - 1).clip(0)]
        steps = pd.DataFrame(
            {
                # A rank that begins a step late was busy with the step before, so draw that too.
                "fromNs": began_ns[own.index] - shift_ns,
                "toNs": own["start_ns"] + own["dur_ns"] - shift_ns,
                "originNs": began_ns[own.index] - shift_ns,
                "durNs": own["wall_ns"],
            }
        )
        if self._offers_whole:
            end_ns = int(tables.end_ns.max())
            steps.loc[WHOLE] = [0, end_ns, -shifts_ns[0], end_ns]
        calls = job.calls[job.calls["rank"] == rank]
        # A collective that belongs to no step is shown in the step during which it starts, like any event.
        marks = own.sort_values("start_ns")
        during = take(marks.index.to_numpy(), step_index(marks, calls["start_ns"].to_numpy()))
        calls = calls.assign(
            step=WHOLE if WHOLE in own.index else calls["step"].where(calls["step"] >= 0, during)
        )
        calls = calls if only in (None, WHOLE) else calls[calls["step"] == only]
        table = step_bars(tables, self._layout(rank), steps.reset_index(), only)
        return table | {
            "facts": _facts(tables, tables.rows_of(table["bars"]["id"])),
            "calls": {
                "names": calls["name"].tolist(),
                "step": floats(calls["step"]),
                "origin": floats(calls["step"].map(began_ns)),
                "start": floats(calls["start_ns"]),
                "dur": floats(calls["dur_ns"]),
                "wait": floats(calls["wait_ns"]),
                "netWait": floats(calls["net_wait_ns"]),
                "waitedFor": floats(calls["waited_for"]),
            },
        }


def _asides(job: JobTables) -> list[tuple[int, str]]:
    """The steps of another stage than the job's main one, such as evaluations, each with its stage."""
    if job.steps.empty:
        return []
    stages = job.steps["stage"].dropna().groupby("step").first()
    stages = stages[~stages.isin(job.main_steps["stage"])]
    return list(zip(stages.index.tolist(), stages, strict=True))


def _facts(tables: Tables, rows: Ints) -> list[Table]:
    """The module, source and shapes of each bar, for the details pane."""
    facts = []
    for name in ("module", "source", "shapes"):
        values = pd.Categorical(tables.events[name].array.take(rows)).remove_unused_categories()
        fact = EVENT_COLUMNS[name].fact
        assert fact is not None
        facts.append(
            {"title": fact.title, "index": values.codes.astype(np.int32), "names": list(values.categories)}
        )
    return facts


def _as_one_step(job: JobTables) -> pd.DataFrame:
    files = job.files.groupby("rank")
    start_ns = files["start_ns"].min()
    whole = job.ranks.assign(step=WHOLE, start_ns=start_ns, dur_ns=files["end_ns"].max() - start_ns)
    return whole.assign(wall_ns=whole["dur_ns"]).set_index("step", append=True)
