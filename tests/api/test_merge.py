"""`pv.merge`."""

import pytest
from pandas.testing import assert_frame_equal

import profviz as pv
from tests.builders import build, column, launched, named_ids, notes, record, span

BASE_NS = 1_750_000_000 * 10**9


def run(*, at_us=0, pid=1, rank=None, step=0):
    """One step with a link, a kernel and an allocation. Every run uses the same ids."""
    events = [
        span(f"ProfilerStep#{step}", 0, 50, "user_annotation"),
        span("aten::mm", 1, 10, seq=1, at_us=at_us),
        record("i", "[memory]", 4, args={"Bytes": 8}),
        span("MmBackward0", 20, 10, seq=1, fwd=1),
    ]
    call, work = launched("gemm", at=2, runs=(12, 5), correlation=1)
    meta = {} if rank is None else {"distributedInfo": {"rank": rank}}
    events = [event | {"pid": pid} for event in [*events, call]] + [work]
    return build(events, baseTimeNanoseconds=BASE_NS + 1000 * at_us, with_stack=1, **meta)


def workers(trace):
    return trace.events.query("name == 'aten::mm'")["worker"].tolist()


def test_ranks_share_one_clock_and_keep_their_own_trees_links_and_arguments():
    parts = {"1": run(rank=1, at_us=3), "0": run(rank=0)}

    job = pv.merge(parts.values())

    assert job.events["start_ns"].is_monotonic_increasing
    assert job.events.index.tolist() == list(range(10))
    assert job._tables.memory["start_ns"].tolist() == [4000, 7000]
    assert notes(job) == {}
    for worker, part in parts.items():
        alone, shift = job.select(worker=worker), part.meta["origin_ns"] - job.meta["origin_ns"]
        assert (alone.events["start_ns"] - shift).tolist() == part.events["start_ns"].tolist()
        assert named_ids(alone) == named_ids(part)
        assert named_ids(alone, "cause_id") == named_ids(part, "cause_id")
        assert list(map(alone.args, alone.events.index)) == list(map(part.args, part.events.index))
        assert alone.events["name"][alone.links()["forward_id"]].tolist() == ["aten::mm"]
        assert_frame_equal(alone.kernels(), part.kernels())


def test_meta_keeps_what_the_parts_agree_on_and_each_parts_own():
    parts = [run(rank=0), run(rank=1, at_us=3)]

    assert pv.merge(parts).meta == {"with_stack": 1, "origin_ns": BASE_NS, "sources": [p.meta for p in parts]}


def test_the_keys_of_a_mapping_name_the_workers_or_prefix_them():
    job = pv.merge([run(rank=0), run(rank=1, at_us=1)])

    assert workers(pv.merge({"job": job, "solo": run(at_us=2)})) == ["job/0", "job/1", "solo"]


@pytest.mark.parametrize(
    "second", [{"pid": 2, "at_us": 100}, {"at_us": 5}], ids=["another process", "the same time"]
)
def test_two_runs_never_share_a_worker(second):
    merged = pv.merge([run(), run(**second)])

    assert workers(merged) == ["0", "0#2"]
    assert notes(merged) == {"worker_renamed": 1}


def test_the_later_cycles_of_a_renamed_run_stay_with_it():
    cycles = [run(pid=pid, step=step, at_us=1000 * pid + 100 * step) for pid in (1, 2) for step in (0, 1)]

    assert workers(pv.merge(cycles)) == ["0", "0", "0#2", "0#2"]


def test_a_suffix_is_never_one_that_is_in_use():
    assert workers(pv.merge([run(), pv.merge([run(pid=2, at_us=1), run(pid=3, at_us=2)])])) == [
        "0",
        "0#3",
        "0#2",
    ]


def test_recordings_of_one_process_get_distinct_step_numbers():
    merged = pv.merge([run(step=4), run(step=4, at_us=100)])

    assert merged.steps().index.tolist() == merged.links()["step"].tolist() == [4, 5]
    assert merged.events["step"].tolist() == [4] * 5 + [5] * 5
    assert notes(merged) == {"steps_renumbered": 1}


def test_a_trace_without_a_wall_clock_starts_with_the_others():
    merged = pv.merge({"kineto": run(), "legacy": build("old 42 1")})

    assert column(merged, "start_ns")["old"] == 0
    assert notes(merged) == {"clock_assumed": 1}


def test_selections_merge_also_when_one_is_empty(example):
    merged = pv.merge([example.select(steps=[]), example.select(steps=2), example.select(steps=4)])

    assert_frame_equal(merged.ops(), example.select(steps=[2, 4]).ops())
    assert_frame_equal(merged.steps(), example.steps().loc[[2, 4]])


def test_nothing_and_paths_are_refused():
    with pytest.raises(ValueError, match="at least one"):
        pv.merge([])
    with pytest.raises(TypeError, match=r"not str. Open each with pv\.load"):
        pv.merge(["trace.json"])
