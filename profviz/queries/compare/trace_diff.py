"""Compare traces before and after a change, and judge whether each row of the result changed."""

from collections import defaultdict
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.blocks import in_threads
from profviz.arrays.indexing import Array, Ints, Mask
from profviz.arrays.pandas_versions import STR
from profviz.queries.compare.comparison import (
    ADDED,
    FASTER,
    REMOVED,
    SAME,
    SLOWER,
    UNCLEAR,
    BaseDiff,
    CostTree,
    change_columns,
    is_significant,
    verdict_column,
)
from profviz.queries.compare.measurements import Figures, figures_of
from profviz.queries.compare.row_work import INPUT_ASPECTS, work_columns
from profviz.queries.compare.run_costs import RunCosts, overhead_doubt_ns
from profviz.queries.compare.setup_differences import settings_of
from profviz.queries.compare.spread import common_ratio
from profviz.queries.compare.trace_comparison import TraceComparison
from profviz.queries.compare.verdict import (
    Judgement,
    Noise,
    exact_verdict,
    judge,
    measure_noise,
    refine_by_parts,
    run_interval,
)
from profviz.queries.compare.work_differences import Difference, work_differences
from profviz.queries.event_labels import event_label
from profviz.queries.rankings.host import host_costs
from profviz.queries.steps import BETWEEN_OPS
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.time.pauses import knows_pauses, paused_share

_NOISELESS_METRICS = ("calls", "bytes")
# Whole runs drift with machine load, so total step time is tested more strictly than a single op or module.
_TOTAL_ALPHA = 0.005
# If the total step time changes by no more than this share, the verdict is "same".
_SAME_TOTAL_SHARE = 0.02
# Repeated layers share a table row, unless a few cause this share of its change. Those get their own rows.
_OUTLIER_SHARE = 2 / 3
# A significant row is listed first if its change is at least this share of a step.
_LISTED_FIRST_SHARE = 0.01
# A GPU's clock speed varies by a few percent between runs, so device times must differ by this factor.
_DEVICE_RATIO = 1.1


class MainOp(NamedTuple):
    """The op that accounts for at least half of a change in wall time."""

    name: str
    delta: float
    differs: str | None
    """What differs in the calls of it that changed most, as in the column `differs`."""
    is_unsteady: bool
    """Whether most of its change vanishes in the undisturbed cost, which is that of its faster steps."""
    function: str | None
    """If the change is between ops, the Python function that has most of it."""


class TraceDiff(TraceComparison, BaseDiff):
    def __init__(self, sides: list[list[RunCosts]], labels: tuple[str, ...]) -> None:
        super().__init__(sides, labels)
        self.devices_differ = any(caution.kind == "devices" for caution in self.cautions)
        if self.devices_differ:
            # Different devices share no kernels, and every layer's time changes, so group by category first.
            self.groupings.sort(key=lambda by: by != "category")
        self._judged, self._noise_of = cache(self._judge), cache(self._noise)
        self._figures_of, self._work_of = cache(self._figures), cache(self._work)

    @classmethod
    def of_pair(cls, comparison: TraceComparison, before: int, after: int) -> "TraceDiff":
        """The diff of two sets of runs from a larger comparison, given by their positions."""
        sides, labels = comparison.sides, comparison.labels
        return cls([sides[before], sides[after]], (labels[before], labels[after]))

    def nodes_of_events(self, side: int) -> Ints:
        """The node of `tree` for each event in the first run of `side` (before or after)."""
        return self._by("path").group[side * len(self.sides[0])]

    def tree(self, metric: str, fold: bool = False) -> CostTree:
        tree = super().tree(metric, fold)
        before, after = (
            side.summed(tree.parent) for side in self._figures_of("folded_path" if fold else "path", metric)
        )
        verdict = judge(before, after, self._noise_of(metric), metric in _NOISELESS_METRICS).verdict
        verdict[0] = self._total_verdict(metric)
        # A phase's frame is a row of the table by phase, whose verdict also uses the ops inside it.
        of_phase = dict(zip(self._by("phase").keys, self._judged("phase", metric).verdict, strict=True))
        for node in np.flatnonzero(tree.parent == 0):
            verdict[node] = of_phase.get(tree.labels[node][:1], verdict[node])
        return tree._replace(verdict=verdict)

    def _mean_costs(self, by: str, metric: str) -> Array:
        """Reuse the means that were computed for the verdicts, instead of summing the costs again."""
        return np.array([side.mean.mean(axis=0) for side in self._figures_of(by, metric)])

    def totals(self) -> pd.DataFrame:
        metrics = [] if self.has_only_memory else self.metrics
        rows = {metric: [side.mean() for side in self.run_totals(metric)] for metric in metrics}
        verdicts = [self._total_verdict(metric) for metric in metrics]
        compiling = [np.mean([run.compile_ns for run in runs]) for runs in self.sides]
        if any(compiling):
            rows["compile"] = compiling
            if all(compiling):
                verdicts.append(SAME if compiling[0] == compiling[1] else UNCLEAR)
            else:
                verdicts.append(ADDED if compiling[1] else REMOVED)
        if "bytes" in self.metrics:
            peaks = self.peaks_bytes()
            rows["peak_bytes"] = [side.mean() for side in peaks]
            verdicts.append(int(exact_verdict(*peaks)))
        if self.throughputs:
            old, new = self.throughputs
            rows["items_per_s"] = [old.per_second, new.per_second]
            verdicts.append(verdicts[0] if old.per_step == new.per_step else self._throughput_verdict())
        columns = change_columns(*np.array(list(rows.values())).T) | {"verdict": verdict_column(verdicts)}
        return pd.DataFrame(columns, index=pd.Index(list(rows), name="metric"))

    def _throughput_verdict(self) -> int:
        """Judge throughput from repeated runs. With different batch sizes, a slower step may be a gain."""
        before, after = (np.array([one.per_second for one in side]) for side in self._run_throughputs)
        least, most = run_interval(before, after, _TOTAL_ALPHA) or (0, 0)
        return FASTER if least > 0 else SLOWER if most < 0 else UNCLEAR

    @cached_property
    def differences(self) -> list[Difference]:
        return work_differences(*self.sides)

    @property
    def unrecorded(self) -> list[str]:
        """What could differ unseen: any of "shapes", "dtypes", "strides" and, on a CPU, "threads"."""
        groupings = self._groupings
        missing = [name for name in ("shapes", "dtypes", "strides") if name not in groupings.recorded_inputs]
        knows_threads = groupings.has_work or all("num_threads" in settings_of(run) for run in groupings.runs)
        return missing if knows_threads else [*missing, "threads"]

    @property
    def runs_same_kernels(self) -> bool:
        """Whether the steps of both sides run the same kernels, each as often, wherever they are launched."""
        old, new = (set(side.kernels_hash.sum(axis=1).tolist()) for side in self._figures_of("phase", "wall"))
        return old == new

    def changed_shares(self) -> dict[str, float]:
        """For each aspect of inputs, the share of a step in ops where it differs. The larger side counts."""
        costs, differs = self._mean_costs("finest", "wall"), np.array(self._work_of("finest", "wall")[1])
        shares = costs / np.maximum(1, costs.sum(axis=1, keepdims=True))
        return {name: float(shares[:, differs == name].sum(axis=1).max()) for name in INPUT_ASPECTS}

    def may_be_load(self, least_share: float) -> bool:
        """Whether nothing on record could explain an even change of time, so that load on the host may."""
        items = [one.per_step for one in self.throughputs or ()]
        items_differ = bool(items) and max(items) > (1 + least_share) * min(items)
        costs = self._mean_costs("finest", "wall")[1] * self._is_undecided
        differs = np.array(self._work_of("finest", "wall")[1], dtype=bool)
        work_differs = items_differ or costs[differs].sum() >= least_share * costs.sum()
        return not (work_differs or self.differences or self.cautions or self.device_change())

    @property
    def had_own_core(self) -> bool:
        """Whether every run recorded its waits for a core, and had none to speak of."""
        return all(
            knows_pauses(run.recorded) and not paused_share(run.recorded) for run in self._groupings.runs
        )

    @property
    def _is_undecided(self) -> Mask:
        return np.isin(self._judged("finest", "wall").verdict, (SAME, UNCLEAR))

    def even_change(self, least_share: float) -> float | None:
        """The ratio by which the ops without a verdict all changed, if that adds `least_share` of a step."""
        before, after = self._mean_costs("finest", "wall")
        rest = self._is_undecided
        is_notable = abs((after - before)[rest].sum()) >= least_share * before.sum()
        return common_ratio(before[rest], after[rest]) if is_notable else None

    def main_op(self, by: str | None = None, row: int = 0) -> MainOp | None:
        """The main op of a row of `table(by, "wall")`, or without `by` of the whole step, if there is one."""
        parts = self._by("finest")
        change = np.zeros(len(parts.keys))
        for index, (run, part) in enumerate(zip(self._groupings.runs, parts.group, strict=True)):
            rows, _, amount = run.charges("wall")
            if by:
                wanted = self._table_by_group(by, "wall").index[row]
                amount = amount * (self._by(by).group[index][rows] == wanted)
            side = int(index >= len(self.sides[0]))
            weight = (2 * side - 1) / run.step_count / len(self.sides[side])
            change += weight * np.bincount(part[rows], amount, len(change))
        op, names = pd.factorize(pd.Index([key[0] for key in parts.keys]))
        share = change / (change.sum() or np.inf)
        is_own = op == np.bincount(op, share).argmax()
        if share[is_own].sum() < 0.5:
            return None
        top = int(np.where(is_own, share, -np.inf).argmax())
        name, differs = self._op_name(names[op[top]]), self._work_of("finest", "wall")[1][top]
        delta = float(change[is_own].sum())
        function = self._python_function(delta) if name == BETWEEN_OPS else None
        return MainOp(name, delta, differs, self.is_unsteady(is_own), function)

    def _python_function(self, delta_ns: float) -> str | None:
        """The function whose plain Python accounts for at least half of such a change, if there is one."""
        if not all(run.tables.of_kind(Kind.PYTHON).any() for runs in self.sides for run in runs):
            return None
        changes: defaultdict[str, float] = defaultdict(float)
        labels = {}
        for sign, runs in zip((-1, 1), self.sides, strict=True):
            for run in runs:
                costs = host_costs(run.tables).query("activity == 'python' and row >= 0")
                for row, ns in costs[["row", "wall_ns"]].itertuples(index=False):
                    # An edit moves a function, so its line is no part of its identity.
                    frame = parse_frame(run.tables.events["name"].iloc[row])
                    name = f"{frame.path}:{frame.function}" if frame else run.tables.events["key"].iloc[row]
                    changes[name] += sign * ns / len(runs) / delta_ns
                    labels[name] = run.tables, row
        most = max(changes, key=changes.__getitem__, default=None)
        return event_label(*labels[most]) if most and changes[most] >= 0.5 else None

    def is_unsteady(self, parts: Mask | slice = slice(None)) -> bool:
        """Whether most of the change of these finest rows is gone when each call has its undisturbed cost."""
        old, new = self._figures_of("finest", "wall")
        mean = (new.mean.mean(axis=0) - old.mean.mean(axis=0))[parts].sum()
        quiet = (new.quiet.mean(axis=0) - old.quiet.mean(axis=0))[parts].sum()
        return bool(quiet * np.sign(mean) < abs(mean) / 2)

    def _work(self, by: str, metric: str) -> tuple[list[str], list[str | None]]:
        settings_differ = self.devices_differ or any(one.kind == "setting" for one in self.differences)
        return work_columns(*self._figures_of(by, metric), not self.unrecorded, settings_differ)

    @cached_property
    def _is_outlier_layer(self) -> Mask:
        """Find the layers whose time changed while other instances of the same repeated layer did not.

        Their change is significant, they are at most half of the repeats, and they explain most of the total
        change.
        """
        keys = self._by("module").keys
        group_keys = [[self._groupings.group_path(place) for place, _ in keys], [phase for _, phase in keys]]
        is_outlier, is_few = np.zeros(len(keys), dtype=bool), np.ones(len(keys), dtype=bool)
        for metric in ("calls", "wall"):
            is_decided = ~np.isin(self._judged("module", metric).verdict, (SAME, UNCLEAR))
            delta = np.diff(self._mean_costs("module", metric), axis=0)[0]
            rows = pd.DataFrame({"all": 1, "decided": is_decided, "change": delta, "own": delta * is_decided})
            sums = rows.groupby([np.array(column) for column in group_keys]).transform("sum")
            # If most repeats make other calls, noise alone decides which of their times changed clearly.
            is_few &= (2 * sums["decided"] <= sums["all"]).to_numpy()
            is_most = sums["own"].abs() >= _OUTLIER_SHARE * sums["change"].abs()
            is_outlier |= is_decided & is_few & is_most.to_numpy()
        return is_outlier

    def _figures(self, by: str, metric: str) -> tuple[Figures, Figures]:
        metric = self._charged_metric(by, metric)
        # Attributing costs to events is the slow part, and NumPy releases the GIL, so use threads.
        runs = self._groupings.runs
        in_threads(lambda run: (run.charges(metric), run.is_call), runs, sum(len(run.tables) for run in runs))
        before, after = (
            figures_of(side, self._groupings, self._by(by), first, metric)
            for side, first in zip(self.sides, (0, len(self.sides[0])), strict=True)
        )
        return before, after

    def _noise(self, metric: str) -> Noise:
        runs = self._groupings.runs
        removed_ns = min(run.overhead_ns for run in runs) + max(run.cut_waits_ns for run in runs)
        noise = measure_noise(*self._figures_of("finest", metric))
        return noise._replace(removed=removed_ns * (metric in ("wall", "host")))

    def _judge(self, by: str, metric: str) -> Judgement:
        judgement = judge(*self._figures_of(by, metric), self._noise_of(metric), metric in _NOISELESS_METRICS)
        if by in ("module", "module_group", "op", "phase") and metric not in _NOISELESS_METRICS:
            row_of_part = np.zeros(len(self._by("finest").keys), dtype=np.int64)
            for part, row in zip(self._by("finest").group, self._by(by).group, strict=True):
                row_of_part[part] = row
            delta = np.diff(self._mean_costs(by, metric), axis=0)[0]
            judgement = refine_by_parts(judgement, self._judged("finest", metric), row_of_part, delta)
        if metric in ("wall", "host") and (doubt_ns := overhead_doubt_ns(self.sides)):
            is_small = np.abs(np.diff(self._mean_costs(by, metric), axis=0)[0]) < doubt_ns
            is_doubtful = is_small & np.isin(judgement.verdict, (SLOWER, FASTER))
            judgement = judgement._replace(verdict=np.where(is_doubtful, UNCLEAR, judgement.verdict))
        return judgement

    def _total_verdict(self, metric: str) -> int:
        """The step has changed if repeated runs show it, or if significant rows explain the difference."""
        before, after = self.run_totals(metric)
        if metric in _NOISELESS_METRICS:
            return int(exact_verdict(before, after))
        delta = after.mean() - before.mean()
        direction = SLOWER if delta > 0 else FASTER
        if abs(delta) <= _SAME_TOTAL_SHARE * before.mean():
            return SAME
        interval = run_interval(before, after, _TOTAL_ALPHA)
        explained = 0.0
        for by in ("module", "module_group", "op"):
            table = self._table_by_group(by, metric)
            explained = max(explained, table["excess"][is_significant(table)].sum() / delta)
        is_clear = explained >= 0.5 or explained * abs(delta) >= 0.1 * min(before.mean(), after.mean())
        is_clear = is_clear or (metric in ("wall", "device") and self.device_change() / delta >= 0.5)
        return direction if is_clear or (interval and interval[0] * interval[1] > 0) else UNCLEAR

    def device_change(self) -> float:
        """The change in the mean step's `device` time, or 0 unless it shows clearly in every step.

        If all host ops slow down evenly, the machine may only have been busy. But load on the host does not
        lengthen kernels, so an even slowdown of the kernels is a real change.
        """
        old, new = (np.concatenate([run.device_steps_ns for run in runs]) for runs in self.sides)
        is_apart = new.min() > _DEVICE_RATIO * old.max() or old.min() > _DEVICE_RATIO * new.max()
        return float(new.mean() - old.mean()) if is_apart and old.all() and new.all() else 0.0

    def _build_table(self, by: str, metric: str) -> pd.DataFrame:
        (before, after), judgement = self._figures_of(by, metric), self._judged(by, metric)
        old_calls, new_calls = before.calls.mean(axis=0), after.calls.mean(axis=0)
        work, differs = self._work_of(by, metric)
        figures = {
            **change_columns(*self._mean_costs(by, metric)),
            "before_calls": old_calls,
            "after_calls": new_calls,
            "verdict": verdict_column(judgement.verdict),
            "work": pd.array(work, dtype=STR),
            "differs": pd.array(differs, dtype=STR),
            "excess": judgement.excess,
            "excess_low": judgement.low,
            "excess_high": judgement.high,
        }
        frame = self._with_group_columns(by, figures)
        frame = frame.loc[frame[["before", "after", "before_calls", "after_calls"]].ne(0).any(axis="columns")]
        # List significant changes first, even if a large layer has a bigger delta that is only noise.
        size = frame["delta"].abs()
        is_first = is_significant(frame) & (size >= _LISTED_FIRST_SHARE * frame["before"].sum())
        frame = frame.iloc[np.lexsort((-frame["after"], -size, ~is_first))]
        frame.attrs["metric"] = metric
        return frame
