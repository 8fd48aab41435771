"""Compare any number of traces, by sorting the events of all of them into the same groups."""

from functools import cache, cached_property
from itertools import chain, compress
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Array, Ints, Mask, sum_by
from profviz.arrays.pandas_versions import STR
from profviz.queries.compare.comparison import Comparison, CostTree
from profviz.queries.compare.groupings import GROUPINGS, Grouping, Groupings
from profviz.queries.compare.run_costs import METRICS, RunCosts
from profviz.queries.compare.setup_differences import device_of, find_cautions, settings_frame, settings_of
from profviz.queries.memory.growth import peak_bytes, peaks_side_by_side
from profviz.queries.steps import step_time_frame
from profviz.queries.throughput import Throughput, throughput
from profviz.tables.call_tree import GROUP, MODULE, Label
from profviz.tables.schema import PHASES


def _bound(runs: list[RunCosts]) -> str | None:
    """What these repeated runs are bound by, or None if that is unknown or differs between them."""
    bounds = {next(iter(step_time_frame(run.recorded)["bound"].head(1).dropna()), None) for run in runs}
    return bounds.pop() if len(bounds) == 1 else None


class TraceComparison(Comparison):
    """Compares sets of repeated runs ("sides"). Costs are per step, averaged over a side's runs."""

    sides: list[list[RunCosts]]

    def __init__(self, sides: list[list[RunCosts]], labels: tuple[str, ...]) -> None:
        super().__init__(sides, labels)
        self.cautions = find_cautions(sides, labels)
        self._groupings = groupings = Groupings(sides)
        traces, has_work = [run.tables for run in groupings.runs], groupings.has_work
        is_available = {
            "device": has_work and all(tables.device_measured for tables in traces),
            "bytes": all(len(tables.memory) for tables in traces),
            "module": groupings.has_modules,
            "module_group": groupings.has_repeats,
            "kernel": has_work,
            "shapes": groupings.has_shapes,
        }
        self.metrics = [metric for metric in METRICS if is_available.get(metric, True)]
        self.groupings = [by for by in GROUPINGS if is_available.get(by, True)]
        self._by, self._group_node_pairs = cache(self._grouping), cache(self._pair_groups_with_nodes)

    def tree(self, metric: str, fold: bool = False) -> CostTree:
        """The merged call tree of all runs. With `fold`, repeated layers are merged into one node."""
        by = "folded_path" if fold else "path"
        keys = self._by(by).keys
        parent = np.array([key[0] for key in keys], dtype=np.int64)
        labels = [Label(self._op_name(label.name), label.kind) for _, label, _ in keys]
        return CostTree(parent, labels, self._mean_costs(by, metric))

    @property
    def folded_nodes(self) -> Ints:
        """For each node of the full call tree, its node in the tree with repeated layers merged."""
        return self._folded_paths[1]

    def settings(self, only_safe: bool = False) -> pd.DataFrame:
        return settings_frame(self.sides, only_safe).set_axis(self.side_columns, axis="columns")

    def runs(self) -> pd.DataFrame:
        """The table `Lineup.runs`: step time, throughput, peak memory and so on for each set of runs."""
        sides, unknown = self.sides, [np.nan] * len(self.sides)
        phases_ns = np.array([np.mean([run.recorded_phases_ns for run in runs], axis=0) for runs in sides])
        rates = self.throughputs
        peaks = [
            peak.mean() if all(len(run.tables.memory) for run in runs) else None
            for peak, runs in zip(self.peaks_bytes(), sides, strict=True)
        ]
        ranks = [settings_of(runs[0]).get("distributedInfo.world_size") for runs in sides]
        columns = {
            "runs": [len(runs) for runs in sides],
            "wall_ns": phases_ns.sum(axis=1),
            "unprofiled_ns": [side.mean() for side in self.run_totals("wall")],
            "items": [one.per_step for one in rates] if rates else unknown,
            "items_per_s": [one.per_second for one in rates] if rates else unknown,
            **{f"{phase}_ns": ns for phase, ns in zip(PHASES, phases_ns.T, strict=True)},
            "peak_bytes": pd.array([None if one is None else round(one) for one in peaks], dtype="Int64"),
            "bound": pd.array(self.bounds, dtype=STR),
            "device": pd.array([device_of(runs[0]) for runs in sides], dtype=STR),
            "ranks": [one if isinstance(one, int) and one > 0 else 1 for one in ranks],
        }
        return pd.DataFrame(columns, index=pd.Index(self.labels, dtype=STR, name="label"))

    @cached_property
    def bounds(self) -> list[str | None]:
        """What each side's step is bound by: "device", "communication", "data" or "host"."""
        return [_bound(runs) for runs in self.sides]

    @property
    def has_only_memory(self) -> bool:
        """Whether the runs are memory snapshots, which have no time to compare."""
        return any(run.recorded.has_only_memory for runs in self.sides for run in runs)

    def memory(self, by: list[str]) -> pd.DataFrame:
        """What is alive at the peak, with a column for each side."""
        if "bytes" not in self.metrics:
            raise ValueError(
                "Memory was not measured. Record every run with memory=True, or profile_memory=True."
            )
        return peaks_side_by_side([[run.recorded for run in runs] for runs in self.sides], by)

    def peaks_bytes(self) -> list[Array]:
        """The peak memory of each run, grouped by side (set of repeated runs)."""
        return [np.array([peak_bytes(run.recorded) for run in runs]) for runs in self.sides]

    @cached_property
    def _run_throughputs(self) -> list[list[Throughput]]:
        return [list(filter(None, (throughput(run.tables) for run in runs))) for runs in self.sides]

    @cached_property
    def throughputs(self) -> list[Throughput] | None:
        """The mean throughput of each set of runs. None unless all runs count items in the same unit."""
        known = [one for side in self._run_throughputs for one in side]
        if len(known) < sum(map(len, self.sides)) or len({one.unit for one in known}) > 1:
            return None
        return [
            Throughput(
                fmean(one.per_step for one in side), fmean(one.per_second for one in side), side[0].unit
            )
            for side in self._run_throughputs
        ]

    def run_totals(self, metric: str) -> list[Array]:
        """The cost of each run's mean step, grouped by side (set of repeated runs)."""
        return [
            np.array([run.charges(metric).amount.sum() / run.step_count for run in runs])
            for runs in self.sides
        ]

    def group_name(self, path: str) -> str:
        """A name for repeated layers: `layers.*.mlp` becomes `layers.DecoderLayer.mlp`."""
        return self._groupings.group_names.get(path, path)

    def _build_table(self, by: str, metric: str) -> pd.DataFrame:
        costs = self._mean_costs(by, metric)
        table = self._with_group_columns(by, dict(enumerate(costs)))
        order = np.argsort(-costs.max(axis=0), kind="stable")
        return table.take(order[: np.count_nonzero(costs.any(axis=0))])

    def _with_group_columns(self, by: str, figures: dict[Any, Any]) -> pd.DataFrame:
        """Build the table: the columns that name each row, then `figures`, then descriptive columns."""
        leading, trailing = (
            {name: pd.array(texts, dtype=STR) for name, texts in columns.items()}
            for columns in self._key_columns(by)
        )
        table = pd.DataFrame(leading | figures | trailing)
        if by == "module_group":
            table["instances"] = [sum(place >= 0 for place in places) for *_, places in self._by(by).keys]
        return table

    def _mean_costs(self, by: str, metric: str) -> Array:
        """The cost of each group in the mean step, with a row for each set of repeated runs."""
        grouping, costs = self._by(by), []
        for run, group in zip(self._groupings.runs, grouping.group, strict=True):
            row, _, amount = run.charges(self._charged_metric(by, metric))
            costs.append(sum_by(group[row], amount, len(grouping.keys)) / run.step_count)
        ends = np.cumsum([len(runs) for runs in self.sides])[:-1]
        return np.array([side.mean(axis=0) for side in np.split(np.array(costs), ends)])

    def _charged_metric(self, by: str, metric: str) -> str:
        """In a table of kernels, or of categories on a GPU, "calls" counts kernels and not ops."""
        by_kernel = by == "kernel" or (by == "category" and self._groupings.has_work)
        return "kernels" if by_kernel and metric == "calls" else metric

    def _group_nodes(self, by: str, metric: str, group: int) -> Ints:
        starts, node = self._group_node_pairs(by)
        return node[starts[group] : starts[group + 1]]

    @cached_property
    def _is_outlier_layer(self) -> Mask:
        """Which layers keep their own row when repeated layers are merged. Only a diff has any."""
        return np.zeros(len(self._by("module").keys), dtype=bool)

    def _grouping(self, by: str) -> Grouping:
        if by == "folded_path":
            return self._folded_paths[0]
        if by == "module_group":
            return self._groupings.by_module_group(self._by("module"), self._is_outlier_layer)
        return self._groupings.by(by)

    @cached_property
    def _folded_paths(self) -> tuple[Grouping, Ints]:
        keys = compress(self._by("module").keys, self._is_outlier_layer)
        return self._groupings.folded_paths({place for place, _ in keys})

    def _pair_groups_with_nodes(self, by: str) -> tuple[Ints, Ints]:
        """For each table row, the tree nodes that share an event with it: (where each row starts, nodes)."""
        group, node = (np.concatenate(self._by(name).group) for name in (by, "path"))
        keys = self._by("path").keys
        size = len(keys)
        if by in ("module", "module_group", "phase"):
            # Map a module's or phase's row to that module's or phase's tree node, not to every call below.
            is_container = np.array(
                [label.kind == GROUP or (by != "phase" and label.kind == MODULE) for _, label, _ in keys]
            )
            node = nearest(np.array([key[0] for key in keys]), is_container)[node]
        pairs = np.sort(pd.unique(group * size + node))
        return np.searchsorted(pairs // size, np.arange(len(self._by(by).keys) + 1)), pairs % size

    def _key_columns(self, by: str) -> tuple[dict[str, list[str | None]], dict[str, list[str | None]]]:
        """The text columns that come before a table's figures, and those that come after them."""
        keys, groupings = self._by(by).keys, self._groupings
        if by == "module":
            modules = [groupings.module_path(place) for place, _ in keys]
            earlier = [groupings.before_paths.get(place) for place, _ in keys]
            return {"module": [*modules], "phase": [PHASES[phase] for _, phase in keys]}, {
                "before_module": earlier
            }
        if by == "module_group":
            alone = [groupings.module_path(places[0]) if len(places) == 1 else None for *_, places in keys]
            leading = {"module_group": [key[0] for key in keys], "phase": [PHASES[key[1]] for key in keys]}
            return leading, {"module": alone}
        if by == "shapes":
            return {
                "key": [self._op_name(name) for name, _ in keys],
                "shapes": [shapes for _, shapes in keys],
            }, {}
        if by == "path":
            return {"key": [*self._path_texts()]}, {}
        if by != "op":
            return {"key": keys}, {}
        variants = [
            [", ".join(sorted(side.get(name, ()))) or None for name in keys] for side in self._op_variants
        ]
        return {"key": [self._op_name(name) for name in keys]}, {
            "before_names": variants[0],
            "after_names": variants[-1],
        }

    def _path_texts(self) -> list[str]:
        keys, texts = self._by("path").keys, [""]
        for parent, label, _ in keys[1:]:
            outer = keys[parent][1]
            is_submodule = label.kind == MODULE and outer.kind == MODULE
            name = label.name.removeprefix(f"{outer.name}.") if is_submodule else self._op_name(label.name)
            texts.append(f"{texts[parent]} > {name}" if parent else name)
        return texts

    @cached_property
    def _op_variants(self) -> list[dict[str, set[str]]]:
        """The variants of each op that each set of runs called, such as `aten::abs` and `aten::abs_`."""
        sides: list[dict[str, set[str]]] = [{} for _ in self.sides]
        for side, runs in zip(sides, self.sides, strict=True):
            for name, variants in (item for run in runs for item in run.forms().items()):
                side.setdefault(name, set()).update(variants)
        return sides

    def _op_name(self, name: str) -> str:
        """The name to show: `aten::abs_` if only that variant ran, else the shared name `aten::abs`."""
        return self._only_variants.get(name, name)

    @cached_property
    def _only_variants(self) -> dict[str, str]:
        sides = self._op_variants
        variants = {name: set[str]().union(*(side.get(name, ()) for side in sides)) for name in chain(*sides)}
        return {name: own.pop() for name, own in variants.items() if len(own) == 1}
