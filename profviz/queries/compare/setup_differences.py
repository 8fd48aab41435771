"""How the runs of a comparison differ in their set-up, and which differences call for a warning."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import pandas as pd

from profviz.arrays.pandas_versions import STR
from profviz.queries.compare.call_inputs import recorded_inputs
from profviz.queries.compare.comparison import Caution
from profviz.queries.compare.measurements import step_prints
from profviz.queries.compare.run_costs import RunCosts
from profviz.queries.gpu.unlaunched_work import unlaunched_share
from profviz.tables.gpu_work import gpus
from profviz.tables.redaction.metadata import safe_meta
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.gpu_names import gpu_name

# This metadata differs between any two runs, so it is not listed.
_INCIDENTAL = frozenset(
    """
    origin_ns baseTimeNanoseconds traceName trace_id sources deviceProperties computeProperties
    displayTimeUnit schemaVersion INFO WARNING ERROR process pid settings home user_name
    loader_workers unit_costs cpu_gflops_per_s cpu_gb_per_s
    """.split()  # noqa: SIM905
)
# If two runs' steps were detected in different ways, and their ops per step differ by this factor, then "a
# step" does not mean the same thing in both.
_STEP_SIZE_RATIO = 1.5
_RECORDING_OPTIONS = ("with_stack", "record_shapes", "profile_memory", "sync")
# Besides the settings that `pv.record` notes, this metadata bears on speed.
_SPEED_METADATA = ("torch_version", "cuda_runtime_version", "cpu_count", "distributedInfo.world_size")


def _meta_of(run: RunCosts, only_safe: bool) -> dict[str, Any]:
    meta = safe_meta(run.tables.meta) if only_safe else run.tables.meta
    # A merged trace keeps only the metadata its sources agree on. Take the rest from the first source.
    return meta["sources"][0] | meta if isinstance(meta.get("sources"), list) and meta["sources"] else meta


def settings_of(run: RunCosts, only_safe: bool = False) -> dict[str, Any]:
    meta = _meta_of(run, only_safe)
    found: dict[str, Any] = {}
    meta = meta | meta["settings"] if isinstance(meta.get("settings"), dict) else meta
    pending = [(key, value) for key, value in meta.items() if key not in _INCIDENTAL]
    for key, value in pending:
        if isinstance(value, dict):
            pending += [(f"{key}.{inner}", item) for inner, item in value.items()]
        else:
            found[key] = value
    properties = meta.get("deviceProperties") or meta.get("computeProperties")
    names = (
        {str(one.get("name")) for one in properties if isinstance(one, dict)}
        if isinstance(properties, list)
        else ()
    )
    kinds = {device.partition(":")[0] for device in run.tables.texts("device")} - {"cpu"}
    found["device_type"] = ", ".join(sorted(kinds)) or ("mps" if meta.get("mps") else "cpu")
    found["gpu"] = ", ".join(sorted(filter(None, names))) or None if kinds else None
    return found | {option: bool(found.get(option)) for option in _RECORDING_OPTIONS}


def settings_frame(sides: list[list[RunCosts]], only_safe: bool = False) -> pd.DataFrame:
    """The settings in which some set of runs shares no value with the first set. Each set is a column."""
    found = [[settings_of(run, only_safe) for run in runs] for runs in sides]
    rows = {}
    for key in sorted({key for side in found for one in side for key in one}):
        # torch omits counters that are zero.
        values = [[one.get(key, 0 if "counters." in key else None) for one in side] for side in found]
        if not all(
            any(repr(old) == repr(new) or old == new for old in values[0] for new in side) for side in values
        ):
            rows[key] = [side[0] for side in values]
    index = pd.Index(list(rows), dtype=STR, name="setting")
    return pd.DataFrame(list(rows.values()), index=index, columns=range(len(sides)), dtype=object)


def changed_speed_settings(sides: list[list[RunCosts]]) -> pd.DataFrame:
    """The rows of `settings_frame` that bear on speed, that every side records and that are safe to show."""
    noted = _meta_of(sides[0][0], only_safe=True).get("settings")
    names = [*(noted if isinstance(noted, dict) else ()), *_SPEED_METADATA]
    settings = settings_frame(sides, only_safe=True)
    return settings[settings.index.isin(names)].dropna()


def device_of(run: RunCosts) -> str:
    tables = run.tables
    names = {gpu_name(tables.meta, gpu.device) or "" for gpu in gpus(tables)}
    return ", ".join(sorted(filter(None, names))) or str(settings_of(run)["device_type"])


def _different_devices(sides: list[list[RunCosts]]) -> tuple[str, ...]:
    """The devices of the compared runs, if they differ. An unnamed GPU matches any other GPU."""
    kinds, names = (
        [describe(runs[0]) for runs in sides]
        for describe in (lambda run: settings_of(run)["device_type"], device_of)
    )
    known = {name for name, kind in zip(names, kinds, strict=True) if name != kind}
    return tuple(dict.fromkeys(names)) if len(set(kinds)) > 1 or len(known) > 1 else ()


def _difference_among_repeats(runs: list[RunCosts]) -> str | None:
    """What shows that these runs are not repeats of one program, such as "devices" or "dtypes", or None.

    Steps can differ within a run too, as with padded batches, so runs with one step in common count as
    repeats.
    """
    if len(runs) < 2:
        return None
    if _different_devices([[run] for run in runs]):
        return "devices"
    if not changed_speed_settings([[run] for run in runs]).empty:
        return "settings"
    recorded = recorded_inputs(runs)
    prints = [step_prints(run, recorded) for run in runs]
    for name in ("calls", "dtypes", "shapes", "strides"):
        steps = [one[name] for one in prints]
        if not set.intersection(*steps) and (name == "calls" or all(len(one) == 1 for one in steps)):
            return name
    return None


def _step_units_differ(sides: list[list[RunCosts]]) -> bool:
    """Whether a "step" means different things in the runs, such as an iteration and an epoch."""
    traces = [run.tables for runs in sides for run in runs]
    if len({(tables.steps.empty, bool(tables.notes["steps_inferred"])) for tables in traces}) == 1:
        return False
    ops = [tables.of_kind(Kind.OP).sum() / max(1, tables.steps["step"].nunique()) for tables in traces]
    return bool(max(ops) > _STEP_SIZE_RATIO * min(ops))


def find_cautions(sides: list[list[RunCosts]], labels: Sequence[str]) -> list[Caution]:
    settings, all_runs = settings_frame(sides), [run for runs in sides for run in runs]
    found = [
        Caution(option, details=tuple(compress(labels, settings.loc[option])))
        for option in _RECORDING_OPTIONS
        if option in settings.index
    ]
    if devices := _different_devices(sides):
        found.append(Caution("devices", details=devices))
    for label, runs in zip(labels, sides, strict=True):
        if difference := _difference_among_repeats(runs):
            found.append(Caution("not_repeats", label, (difference,)))
        if any(unlaunched_share(run.tables) for run in runs):
            found.append(Caution("unlaunched_work", label))
        if any(run.tables.notes["selection_untimed"] for run in runs):
            found.append(Caution("untimed_selection", label))
    if len({run.has_steps for run in all_runs}) > 1:
        found.append(Caution("missing_steps"))
    if _step_units_differ(sides):
        found.append(Caution("step_units"))
    if len({bool(run.tables.texts("module")) for run in all_runs}) > 1:
        found.append(Caution("missing_modules"))
    return found
