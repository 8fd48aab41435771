"""Advice on workers and threads, which share a CPU's cores with the model's ops."""

from dataclasses import replace

import pandas as pd
import pytest

import profviz as pv
from profviz.tables.schema import HISTORY_COLUMNS
from tests.builders import build, span

FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def remedies(threads, cores, loading_ms=0, cpu_ms=200, descheduled_ms=0):
    """The remedies by kind, for a recording whose steps of 200 ms load a batch and then multiply."""
    events = []
    for step in range(4):
        at, loading_us = step * 200_000, 1000 * loading_ms
        events += [span(f"ProfilerStep#{step}", at, 200_000, "user_annotation")]
        events += [span(FETCH, at, loading_us, "user_annotation")] * bool(loading_ms)
        events += [span("aten::mm", at + loading_us, 200_000 - loading_us)]
    times_ms = {"wall_ns": 200, "cpu_ns": cpu_ms, "descheduled_ns": descheduled_ms}
    history = pd.DataFrame(
        {"number": range(4), "step": range(4)} | {k: v * 10**6 for k, v in times_ms.items()}
    )
    tables = build(events)._tables
    tables = replace(
        tables,
        history=history.reindex(columns=list(HISTORY_COLUMNS), fill_value=0),
        meta=tables.meta | {"settings": {"num_threads": threads}, "cpu_count": cores},
    )
    return pv.Trace(tables).findings().set_index("kind")["remedy"]


@pytest.mark.parametrize(
    ("threads", "cores", "cpu_ms", "is_advised"),
    [(2, 2, 200, False), (1, 1, 200, False), (1, 2, 200, True), (32, 32, 200, True), (2, 2, 150, True)],
)
def test_workers_are_advised_only_if_they_would_not_take_the_models_cores(threads, cores, cpu_ms, is_advised):
    remedy = remedies(threads, cores, loading_ms=50, cpu_ms=cpu_ms)["data_loading"]

    assert ("num_workers" in remedy) == is_advised


@pytest.mark.parametrize(("waits_ms", "is_advised"), [(40, False), (80, True)])
def test_a_thread_is_given_up_only_if_other_work_has_most_of_its_core(waits_ms, is_advised):
    found = remedies(2, 2, cpu_ms=200 - waits_ms, descheduled_ms=waits_ms)

    assert ("too_many_threads" in found) == is_advised
