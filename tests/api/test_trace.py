"""A trace's properties, and what all its frames have in common."""

import pytest
from pandas.testing import assert_frame_equal

import profviz as pv
from tests.builders import build, kernel, launched, span, spans

FRAMES = ["events", "notes", "ops", "kernels", "steps", "links", "modules"]


def frame_of(trace, name):
    found = getattr(trace, name)
    return found() if callable(found) else found


@pytest.fixture
def full():
    """A trace with a row in every frame."""
    host = spans("""
        nn.Module: Linear_0       0 20 python_function
          aten::mm                1 10 seq=1
        MmBackward0              30 10 seq=1 fwd=1
        Optimizer.step#SGD.step  50 10 user_annotation
    """)
    return build(host + launched("gemm", at=2, runs=(20, 5), correlation=1))


def test_args_are_all_that_was_recorded_for_that_event():
    recorded = {"Input Dims": [[2, 3], []], "grid": [1, 2, 3], "big": 2**70, "note": "é"}

    trace = build([span("late", 10, 1, args=recorded), span("early", 0, 1)])

    assert [trace.args(0), trace.args(trace.events.index[1])] == [{}, recorded]


@pytest.mark.parametrize("id", [-1, 1])
def test_args_of_an_unknown_id_is_a_key_error(id):
    with pytest.raises(KeyError, match=f"no event with id {id}"):
        build("a 0 1").args(id)


def test_meta_is_a_copy_of_the_files_metadata():
    trace = build("a 7 1", deviceProperties=[{"name": "H100"}])

    trace.meta["deviceProperties"].clear()

    assert trace.meta == {"deviceProperties": [{"name": "H100"}], "origin_ns": 7000}


def test_notes_put_faults_before_remarks():
    with pytest.warns(pv.TraceWarning) as caught:
        notes = build([kernel("orphan", 0, 1), span("bad", 1, -1), span("bad", 2, -1)]).notes

    assert notes[["kind", "count"]].to_numpy().tolist() == [["bad_duration", 2], ["unlaunched_work", 1]]
    assert "negative or impossible duration" in notes["message"][0]
    assert caught[0].filename.endswith("builders.py"), "the warning points at the caller"


@pytest.mark.parametrize("name", FRAMES)
def test_changing_a_frame_never_changes_the_trace(full, name):
    before = {other: frame_of(full, other).copy(deep=True) for other in FRAMES}
    frame = frame_of(full, name)

    for column in frame.select_dtypes("number"):
        frame.loc[frame.index[0], column] = 77
    for column in frame.select_dtypes("category"):
        frame.loc[frame.index[0], column] = None
    frame.index.name = "renamed"
    del frame[frame.columns[0]]

    for other in FRAMES:
        assert_frame_equal(frame_of(full, other), before[other])


@pytest.mark.parametrize("name", [name for name in FRAMES if name != "notes"])
def test_an_empty_selection_and_a_toy_keep_the_usual_columns(full, name):
    usual, empty = frame_of(full, name), frame_of(full.select(steps=[]), name)

    assert len(usual) > len(empty) == 0
    for frame in (empty, frame_of(build([span("toy", 0, 1, None)]), name)):
        assert frame.dtypes.astype(str).to_dict() == usual.dtypes.astype(str).to_dict()
        assert frame.index.names == usual.index.names
