"""A device's peak FLOP/s and memory bandwidth, from the table of known GPUs or from the user."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from profviz.arrays.indexing import Array, Ints, group_numbers
from profviz.tables.model import Tables
from profviz.tables.vocabulary.gpu_names import gpu_name
from profviz.tables.vocabulary.gpu_peaks import CARDS, RATE_NAMES, Peak, card_peak

HOW_TO_SUPPLY = 'Give them as peak={"bfloat16": 989, "float32": 67, "gb_per_s": 3350}, in TFLOP/s and GB/s.'
# A CPU's peak is measured with a real product, so others come near it. Linear layers with 32 to 2,048 rows
# and 128 to 2,048 features had a median of 0.97 of it on one thread, and of 0.94 on two.
USUAL_SHARE_ON_CPU = 0.9


def parse_peak(given: Any) -> Peak | None:
    """Parse the `peak=` argument: a GPU's name, one TFLOP/s figure for all dtypes, or a mapping."""
    if given is None:
        return None
    if isinstance(given, str):
        if found := card_peak(given):
            return found
        raise ValueError(
            f"peak={given!r} is none of {', '.join(card.name for card in CARDS)}. {HOW_TO_SUPPLY}"
        )
    rates: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"tflops_per_s": given}
    choices = [*RATE_NAMES, "tflops_per_s", "gb_per_s"]
    for name, value in rates.items():
        if name not in choices:
            raise ValueError(f"peak has no {name!r}. Its keys are {', '.join(choices)}.")
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1e6:
            raise ValueError(f"peak takes positive numbers of TFLOP/s and GB/s, not {value!r}.")
    halves = [rates[name] for name in ("float16", "bfloat16") if name in rates]
    defaults = dict.fromkeys(RATE_NAMES, rates.get("tflops_per_s", np.nan))
    defaults |= dict.fromkeys(("float16", "bfloat16") if halves else (), halves and halves[0])
    return Peak(
        {name: float((defaults | rates)[name]) for name in defaults},
        float(rates.get("gb_per_s", np.nan)),
    )


def device_name(tables: Tables, device: int) -> str:
    """The name of `device`, which is a categorical code of `events.device`, or -1 for the CPU."""
    name = tables.texts("device")[device] if device >= 0 else "the CPU"
    return (device >= 0 and gpu_name(tables.meta, name)) or name


def peak_rates(tables: Tables, device: Ints, dtype: Array, given: Peak | None) -> tuple[Array, Array]:
    """The peak FLOPs and bytes per nanosecond for each call, or NaN. `given` overrides the built-in peaks."""
    names, code = np.unique(dtype, return_inverse=True)
    group, first = group_numbers(device, code)
    rates = np.full((len(first), 2), np.nan)
    for at, row in enumerate(first.tolist()):
        for peak in filter(None, (card_peak(device_name(tables, device[row])), given)):
            own = np.array([1000 * peak.tflops.get(names[code[row]], np.nan), peak.gb_per_s])
            rates[at] = np.where(np.isnan(own), rates[at], own)
    return rates[group, 0], rates[group, 1]


def unknown_devices(tables: Tables, device: Ints) -> list[str]:
    names = {device_name(tables, one) for one in np.unique(device).tolist()}
    return sorted(name for name in names if card_peak(name) is None)


def measured_cpu_peak(tables: Tables) -> Peak | None:
    """The CPU's rates for a float32 product and for reading memory, if `pv.record` measured them."""
    flops, moved = (
        rate if isinstance(rate, float) and 0 < rate < 1e7 else np.nan
        for rate in map(tables.meta.get, ("cpu_gflops_per_s", "cpu_gb_per_s"))
    )
    if tables.is_work.any() or np.isnan(flops):
        return None
    return Peak({"float32": flops / 1000, "float64": flops / 2000}, moved)
