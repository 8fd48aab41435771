"""`pv.load_ranks` and `Job`: the ranks of a distributed run, and who kept the others waiting."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from profviz.api.checks import grouping
from profviz.api.job_show import JobShow
from profviz.api.trace import Trace
from profviz.arrays.pandas_versions import own_copy
from profviz.loading.rank_files import RankSource
from profviz.loading.ranks import read_job, read_rank
from profviz.queries.ranks.job import JobTables
from profviz.queries.ranks.rank_assignment import name_ranks
from profviz.queries.ranks.redaction import metas_of
from profviz.queries.ranks.stragglers import GROUPINGS, Lateness
from profviz.tables.errors import TraceWarning, strict_error
from profviz.tables.redaction.exporting import known_names, redacts_everything
from profviz.views.notebook.stand_in import WithStandIn
from profviz.views.text.job_summary import job_faults, job_headline, job_sentences
from profviz.views.text.summary import as_summary
from profviz.writers.atomic import PathLike, write_text

if TYPE_CHECKING:
    from profviz.views.explorer.job import JobSource

_KEPT_TRACES = 2


def load_ranks(
    folder_or_glob: RankSource,
    *,
    executor: Executor | None = None,
    max_skew_s: float = 60,
    strict: bool = False,
    progress: bool = True,
) -> "Job":
    """Read the traces of a distributed run: a folder, an archive, a glob or a list, of paths or fsspec URLs.

    One file may also join several ranks, as the tools of SGLang and TraceLens write them.

    Each file is reduced to small tables where it is read: on `executor` if one is given, such as Dask's
    `client.get_executor()`, else in local processes if there is enough to read. A missing or damaged
    rank is listed in `job.notes` and announced by one `TraceWarning`; with `strict` it raises `TraceError`.

    Files of different runs raise `TraceError`, which says which belong together. `max_skew_s` is by how many
    seconds the hosts' clocks may differ.

    >>> pv.example().save("rank0.profviz")
    >>> pv.example("transformer_fixed").save("rank1.profviz")
    >>> pv.load_ranks("rank*.profviz").ranks()["steps"].to_dict()
    {0: 3, 1: 3}
    """
    if not isinstance(max_skew_s, Real) or not float(max_skew_s) >= 0:
        raise ValueError(f"max_skew_s takes a number of seconds, not {max_skew_s!r}.")
    if executor is not None and hasattr(executor, "get_executor"):
        executor = executor.get_executor()
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor takes a concurrent.futures.Executor, not {type(executor).__name__}.")
    job = read_job(folder_or_glob, executor, float(max_skew_s), progress)
    if faults := job_faults(job):
        if strict:
            raise strict_error(f"The job has gaps: {faults}.")
        warnings.warn(f"The job has gaps: {faults}. See job.notes.", TraceWarning, stacklevel=2)
    return Job(job)


class Job(WithStandIn):
    """The ranks of one run. Get one from `pv.load_ranks`. Iterating gives the rank numbers.

    `job[3]` is rank 3's `Trace`, read from its files when it is asked for. Its times are its own; those
    in the job's frames are on one clock, from the job's first event.

    >>> trace.save("rank3.profviz")
    >>> job = pv.load_ranks(".")
    >>> list(job), len(job[3].events) == len(trace.events)
    ([3], True)
    """

    def __init__(self, tables: JobTables) -> None:
        self._tables = tables
        self._read = lru_cache(_KEPT_TRACES)(partial(read_rank, tables))
        if redacts_everything():
            # Views collect the names to redact, but a notebook may print a DataFrame before any view opens.
            known_names().learn(metas_of(tables))

    def __getitem__(self, rank: int) -> Trace:
        if rank not in self:
            raise KeyError(f"The job has no rank {rank!r}. It has {name_ranks(self)}.")
        return Trace(self._read(int(rank)))

    def __contains__(self, rank: object) -> bool:
        return isinstance(rank, Integral) and int(rank) in self._tables.cycles

    def __iter__(self) -> Iterator[int]:
        return iter(self._tables.cycles)

    def __len__(self) -> int:
        return len(self._tables.cycles)

    def __reduce__(self) -> tuple[type["Job"], tuple[JobTables]]:
        return Job, (self._tables,)

    @property
    def notes(self) -> pd.DataFrame:
        """What is missing, was repaired or was assumed, and in which ranks: `kind`, `count`, `message`.

        >>> trace.save("rank0.profviz")
        >>> pv.load_ranks(".").notes["kind"].tolist()
        ['rank_assumed']
        """
        return self._tables.notes_frame()

    def ranks(self) -> pd.DataFrame:
        """One row per rank: its mean step time, and its waiting and GPU times over the whole trace.

        `delay_caused_ns` is how long the other ranks waited for it, summed over those ranks.

        >>> trace.save("rank0.profviz")
        >>> slowest = pv.load_ranks(".").ranks().nlargest(3, "step_ns")
        """
        return own_copy(self._tables.ranks)

    def steps(self) -> pd.DataFrame:
        """One row per rank and step (the index): its length, phases, waiting and GPU times.

        >>> trace.save("rank0.profviz")
        >>> pv.load_ranks(".").steps()["dur_ns"].unstack().shape
        (1, 3)
        """
        return own_copy(self._tables.steps)

    def collectives(self) -> pd.DataFrame:
        """One row per rank in each collective, in time order. Rows of one collective share `collective`.

        `wait_ns` lasts until the last rank arrives, and `transfer_ns` is the rest of `dur_ns`.

        >>> trace.save("rank0.profviz")
        >>> by_name = pv.load_ranks(".").collectives().groupby("name")[["wait_ns", "transfer_ns"]].sum()
        """
        return self._tables.collectives()

    def stragglers(self, *, causes: int = 1) -> pd.DataFrame:
        """The ranks that others waited for, worst first, with up to `causes` rows each.

        `key` is the op or function on which the rank spent `excess_ns` more than the other ranks, before
        the collectives that it delayed. `event_id` is the longest such event in `job[rank]`.
        Waits for a rank's start-up, or for a profiler that started late, don't count.

        >>> trace.save("rank0.profviz")
        >>> pv.load_ranks(".").stragglers().empty
        True
        """
        if not isinstance(causes, Integral) or causes < 1:
            raise ValueError(f"causes={causes!r} must be a whole number of at least 1.")
        return Lateness(self._tables).stragglers(causes)

    def causes(self, by: str = "category") -> pd.DataFrame:
        """Where each straggler lost its time, by `category`, `module_group` or `op`.

        `excess_ns` is its time there minus the other ranks' mean. A rank's rows sum to its `lateness_ns` in
        `stragglers()`. Rows with names in brackets hold the lateness that its own events don't explain.

        >>> trace.save("rank0.profviz")
        >>> pv.load_ranks(".").causes("module_group").columns.tolist()
        ['rank', 'module_group', 'phase', 'own_ns', 'excess_ns']
        """
        return Lateness(self._tables).causes(grouping(by, list(GROUPINGS)))

    def summary(self) -> str:
        """How much of the collectives is waiting, who causes it, and with what.

        >>> trace.save("rank0.profviz")
        >>> "no collectives" in pv.load_ranks(".").summary()
        True
        """
        return as_summary(job_sentences(self._tables))

    @property
    def show(self) -> JobShow:
        """The widget: `job.show()`, or `job.show.timeline()` to open it at one tab.

        >>> trace.save("rank0.profviz")
        >>> view = pv.load_ranks(".").show()
        """
        return JobShow(self._source)

    def to_html(
        self,
        path: PathLike,
        *,
        title: str = "Ranks",
        redact: bool = False,
        ranks: Iterable[int] | None = None,
        steps: Iterable[int] | None = None,
    ) -> None:
        """Write one file with the widget, which opens with no network and no Python.

        It has every rank's figures, and the timelines of `ranks` in `steps`: by default all of a small job,
        or else four ranks, led by the worst straggler, in the three worst steps.

        >>> trace.save("rank0.profviz")
        >>> pv.load_ranks(".").to_html("ranks.html")
        """
        from profviz.views.report.job_page import job_page

        write_text(path, job_page(self._source(ranks, steps), title, redact))

    def _source(self, ranks: Any, steps: Any) -> "JobSource":
        from profviz.views.explorer.job import JobSource

        source = JobSource(self._tables, self._read, self._ranks(ranks), self._steps(steps))
        return source.redacted()[0] if redacts_everything() else source

    def _ranks(self, given: Any) -> list[int]:
        ranks = _as_list(given)
        if unknown := [rank for rank in ranks if rank not in self]:
            raise ValueError(f"The job has no rank {unknown[0]!r}. It has {name_ranks(self)}.")
        return list(map(int, ranks))

    def _steps(self, given: Any) -> list[int]:
        steps, known = _as_list(given), sorted(set(self._tables.steps.index.get_level_values("step")))
        if unknown := [step for step in steps if step not in known]:
            having = f"Its steps run from {known[0]} to {known[-1]}" if known else "It has no steps"
            raise ValueError(f"The job has no step {unknown[0]!r}. {having}.")
        return list(map(int, steps))

    def __repr__(self) -> str:
        return f"<Job: {job_headline(self._tables)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.show()._repr_mimebundle_(**options)


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(dict.fromkeys(given)) if isinstance(given, Iterable) else [given]
