"""Files in which another tool has joined several ranks."""

import pytest
from pandas.testing import assert_frame_equal

import profviz as pv
from tests.builders import build, chrome, label, launched, notes, record, span
from tests.jobs import EPOCH, rank_events, write_job


def labelled(rank, events):
    return [event | {"pid": f"[TP{rank:02}] {event['pid']}"} for event in events]


def staged(rank, events):
    return [event | {"pid": f"[TP{rank % 2:02}-PP{rank // 2:02}] {event['pid']}"} for event in events]


def offset(rank, events):
    names = [
        label("process_name", f"RANK {rank} - {what}", pid=pid) for pid, what in ((1, "CPU"), (0, "GPU"))
    ]
    return [event | {"pid": event["pid"] + rank * 10**8} for event in [*names, *events]]


STYLES = pytest.mark.parametrize("style", [labelled, staged, offset])


def joined(style, events_of, ranks=3):
    return [event for rank in range(ranks) for event in style(rank, events_of(rank))]


def training(rank):
    """Every rank has the same pids, correlation ids, sequence numbers and arrow ids."""
    at = 3 * rank
    return [
        span(f"op{rank}", at, 20, seq=1),
        *launched(f"kernel{rank}", at=at + 1, runs=(50, 10), correlation=1),
        span(f"Op{rank}Backward", at + 100, 20, seq=1, fwd=1),
        record("s", "fwdbwd", at, cat="fwdbwd", id=1),
        record("f", "fwdbwd", at + 100, cat="fwdbwd", id=1),
        span("Optimizer.step#SGD.step", 200, 10 + rank, "user_annotation"),
        span("Buffer Flush", 0, 1, "overhead", pid=-1, tid=0),
        record(
            "i", "[memory]", at + 2, args={"Bytes": 8 + rank, "Addr": 1, "Device Type": 1, "Device Id": 0}
        ),
    ]


@STYLES
def test_each_rank_is_a_worker_with_its_own_ids_steps_and_device_names(style):
    trace = build(joined(style, training))

    assert notes(trace)["ranks_joined"] == 3
    assert set(trace.events["device"]) == {"cpu", "cuda:0"}
    for rank in range(3):
        own = trace.select(worker=rank)
        assert len(own.events) == 6
        assert own.kernels()["op"].to_dict() == {f"kernel{rank}": f"op{rank}"}
        assert own.links()[["forward_name", "how"]].to_numpy().tolist() == [[f"op{rank}", "arrow"]]
        assert own.steps()["dur_ns"].tolist() == [(210 + rank) * 1000]
        assert own.memory()[["key", "bytes"]].to_numpy().tolist() == [[f"op{rank}", 8 + rank]]


@STYLES
def test_load_ranks_gives_the_job_of_the_separate_files(style, tmp_path):
    events = [one | {"ts": one["ts"] + EPOCH} for one in joined(style, rank_events)]
    (tmp_path / "joined.json").write_bytes(chrome(events))

    job, apart = pv.load_ranks(tmp_path / "joined.json"), pv.load_ranks(write_job(tmp_path / "apart"))

    assert_frame_equal(job.steps(), apart.steps())
    assert_frame_equal(*(one.collectives().drop(columns="event_id") for one in (job, apart)))
    assert job.summary() == apart.summary()
    late = job.stragglers().iloc[0]
    assert job[late["rank"]].events.loc[late["event_id"], ["name", "worker"]].tolist() == ["decode_jpeg", "2"]
    job.to_html(tmp_path / "job.html")


def test_processes_that_are_named_for_ranks_but_share_their_numbers_stay_one_worker():
    events = [label("process_name", f"rank {rank}", pid=rank + 1) for rank in range(2)]
    trace = build([*events, span("a", 0, 1, pid=1), span("b", 0, 1, pid=2)])

    assert set(trace.events["worker"]) == {"0"}
