"""Nsight Systems' exports: public ones against their manifest, built ones against the same run as JSON."""

import gzip
import io
import json
import os
import sqlite3
import sys
import zipfile
from functools import cache

import fsspec
import pytest
import torch
from pandas.testing import assert_frame_equal

import profviz as pv
from profviz.readers.nsight import reading
from tests.builders import build, column, kernel, label, launch, launched, notes, span
from tests.cli.test_cli import cli  # noqa: F401
from tests.derive.oracle import judge, observe
from tests.nsight_exports import SECRET, START_NS, changed, write_export
from tests.time.simulation import Simulation

PUBLIC = ["fsdp_2gpu_before", "fsdp_2gpu_after", "transformer_ranges", "llm_eager", "llm_graphs"]
pytestmark = pytest.mark.filterwarnings("ignore:.*lost kernel:profviz.TraceWarning")


@pytest.fixture(scope="module")
def public(shared):
    return cache(lambda name: pv.load(shared / "traces" / "nsight" / f"{name}.sqlite.gz"))


@pytest.fixture
def export(tmp_path):
    return write_export(tmp_path / "run.sqlite", Simulation(3).run().events)


@pytest.fixture
def loaded(tmp_path):
    return lambda *processes: pv.load(write_export(tmp_path / "built.sqlite", *processes))


def loop(names, first=0):
    """Each name labels 100 µs, in which one kernel is launched."""
    return [
        event
        for number, name in enumerate(names, first)
        for event in [
            span(name, 100 * number, 95, "nvtx"),
            *launched("gemm", at=100 * number + 1, runs=(100 * number + 5, 80), correlation=number + 1),
        ]
    ]


def union_ns(work):
    total = reached = 0
    for start, dur in sorted(zip(work["start_ns"], work["dur_ns"], strict=True)):
        total, reached = total + max(0, start + dur - max(start, reached)), max(reached, start + dur)
    return total


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_export_has_the_manifests_figures(shared, public, name):
    manifest = json.loads((shared / "traces" / "nsight" / "manifest.json").read_text())
    events = public(name).events
    work = events[events["kind"].isin(["kernel", "memcpy", "memset"])]
    table = work["kind"].astype(str).mask(work["name"].str.startswith("CUDA graph"), "graph")

    assert manifest[f"{name}.sqlite.gz"]["figures"] == {
        "count": table.value_counts().to_dict(),
        "dur_ns": work["dur_ns"].groupby(table).sum().to_dict(),
        "busy_ns": sorted(union_ns(own) for _, own in work.groupby("device", observed=True)),
        "processes": events["worker"].nunique(),
        "ranges": events["kind"].isin(["op", "annotation"]).sum(),
        "ranges_with_seq": (events["sequence_nr"] >= 0).sum(),
    }


def test_kernels_link_to_launches_of_their_own_process_though_ids_collide(public):
    events = public("fsdp_2gpu_before").events
    work = events[(events["kind"] == "kernel") & (events["cause_id"] >= 0)]
    calls = events.loc[work["cause_id"]]

    assert set(zip(work["device"], calls["process"], strict=True)) == {("cuda:0", "144"), ("cuda:1", "145")}
    assert calls.index.is_unique
    waits = events[events["kind"] == "device_wait"]
    assert set(zip(waits["worker"], waits["device"], strict=True)) == {("0", "cuda:0"), ("1", "cuda:1")}


def test_fsdps_ranges_give_modules(public):
    trace = public("fsdp_2gpu_before")
    attention = trace.events[trace.events["name"].str.contains("flash_fwd_kernel")]

    assert set(attention["module_group"].dropna()) == {"blocks.*"}
    assert attention["module"].notna().mean() > 0.9
    assert "blocks ×16" in trace.summary()


def test_graphs_are_compared_with_eager_launches_by_what_both_show(public):
    eager, graphs = public("llm_eager"), public("llm_graphs")

    summary = pv.diff(eager, graphs).summary()

    assert (len(eager.steps()), len(graphs.steps())) == (10, 10)
    assert "843 ms to 781 ms" in summary
    assert "idle time went from 2.03 ms to 45.4 µs. Its work went from 841 ms to 781 ms" in summary
    assert notes(graphs)["whole_graphs"] == 10
    assert "--cuda-graph-trace=node" in graphs.summary()
    assert graphs.findings().empty


def test_a_floor_that_counts_on_a_remedy_says_so(public):
    assert "With every remedy and no idle GPU, about 267 ms" in public("llm_eager").summary()


def test_a_labelled_warm_up_is_start_up(public):
    trace = public("transformer_ranges")
    step = trace.step_time().iloc[0]

    assert (step["steps"], round(step["wall_ns"] / 1e5), round(step["startup_ns"] / 1e8)) == (10, 675, 27)
    assert trace.findings()["kind"].tolist() == ["no_tensor_cores", "startup"]
    assert "before the first step, 2.68 s, are left out as start-up" in trace.summary()


def test_kernels_of_the_autograd_thread_are_backward_without_any_op(shared):
    path = shared / "traces" / "nsight" / "transformer_ranges.sqlite.gz"
    steps = pv.load(path, step_mark="Warm-up Step").steps().iloc[1:]

    assert (steps["backward_ns"] / steps["forward_ns"]).between(1.5, 3).all()
    assert (steps["other_ns"] < 0.05 * steps["wall_ns"]).all()


def test_a_diff_of_two_cuts_says_that_they_may_cover_different_work(public):
    summary = pv.diff(public("fsdp_2gpu_before"), public("fsdp_2gpu_after")).summary()

    assert "may cover different parts of the work" in summary


@pytest.mark.parametrize("seed", range(8))
def test_a_simulated_run_gives_the_same_frames_as_its_json(loaded, seed):
    events = Simulation(seed).run().events
    ours, theirs = loaded(events), build(events)

    assert_frame_equal(ours.events, theirs.events)
    for frame in ("steps", "step_time", "ops", "kernels", "idle", "findings", "headroom"):
        assert_frame_equal(getattr(ours, frame)(), getattr(theirs, frame)())
    assert ours.summary() == theirs.summary()


def test_copies_fills_and_waits_have_torchs_names_and_arguments(loaded):
    waits = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 4}
    events = [
        *(launch(10 * number, number, "cudaMemcpyAsync") for number in (1, 2)),
        kernel("Memcpy HtoD (Pageable -> Device)", 12, 5, "gpu_memcpy", correlation=1, bytes=4096),
        kernel("Memcpy DtoH (Device -> Pinned)", 22, 5, "gpu_memcpy", correlation=2, bytes=8),
        launch(30, 3, "cudaMemsetAsync"),
        kernel("Memset (Device)", 32, 2, "gpu_memset", correlation=3, bytes=64),
        launch(40, 4, "cudaEventRecord"),
        launch(42, 5, "cudaStreamWaitEvent"),
        kernel("Stream Wait Event", 42, 1, "cuda_sync", stream=20, correlation=5, args=waits),
        *launched(
            "gemm", at=50, runs=(55, 9), correlation=6, grid=[4, 2, 1], args={"registers per thread": 32}
        ),
        launch(52, 7, "cudaStreamSynchronize", dur=14),
        kernel("Stream Sync", 53, 12, "cuda_sync", correlation=7),
    ]
    ours, theirs = loaded(events), build(events)

    assert_frame_equal(ours.events, theirs.events)
    assert_frame_equal(ours.bandwidth(), theirs.bandwidth())
    assert_frame_equal(ours.kernels(), theirs.kernels())
    assert ours.args(ours.events.index[ours.events["name"] == "Stream Wait Event"][0]) == waits


@pytest.mark.parametrize("shapes", [False, True])
def test_the_backward_of_a_real_run_links_as_the_oracle_says(loaded, shapes):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad

    model = torch.nn.TransformerEncoderLayer(8, 2, 16)
    optimizer = torch.optim.SGD(model.parameters())

    def work():
        for _ in range(2):
            with torch.profiler.record_function("my, label"):
                hidden = Twice.apply(model(torch.randn(4, 2, 8)))
            hidden[0].relu_()
            hidden.sum().backward()
            optimizer.step()

    run = observe(work, record_shapes=shapes)
    recorded = [event for event in run.events if event.get("cat") in ("cpu_op", "user_annotation")]
    # The oracle's own marks are labels, though it records them as ops.
    recorded = [event for event in recorded if not event["name"].startswith(("made ", "ran "))]
    ours, theirs = loaded(recorded), build(recorded)
    same = ["name", "kind", "start_ns", "dur_ns", "parent_id", "shapes", "step", "phase"]
    assert_frame_equal(ours.events[same], theirs.events[same])

    ids = {id: theirs.args(id)["External id"] for id in theirs.events.index}
    links = ours.links()
    verdict = judge(
        run, {ids[node]: ids.get(op) for node, op in links[["backward_id", "forward_id"]].to_numpy()}
    )
    assert (verdict.wrong, verdict.missed) == ([], [])
    assert len(verdict.right) > 80


@pytest.mark.parametrize(
    ("text", "module"),
    [
        ("model.layers.3.mlp", "model.layers.3.mlp"),
        ("layer:conv1", "conv1"),
        ("{'Module': 'model.norm', 'Inputs': [[4, 8]]}", "model.norm"),
        ("loss.backward", None),
        ("v1.3", None),
    ],
)
def test_ranges_that_name_modules(loaded, text, module):
    found = column(loaded(loop([text])), "module")["gemm"]

    assert found == module if module else found != found


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["iteration10", "iteration11", "iteration12"], [10, 11, 12]),
        (["Step 1/3", "Step 2/3", "Step 3/3"], [1, 2, 3]),
        (["warmup step 0", "train_step_1", "train_step_2"], [1, 2]),
        (["batch 0", "batch 1", "batch 0", "batch 1"], [0, 1, 2, 3]),
        (["train_step"] * 3, [0, 1, 2]),
        (["forward", "forward", "backward", "step"] * 2, [0, 1]),
        (["epoch 0 step 7", "epoch 0 step 8", "epoch 1 step 9"], [7, 8, 9]),
        (["step 0 (burn-in)", "step 1", "step 2"], [1, 2]),
        (["layer 1", "layer 2"], []),
    ],
)
def test_labels_give_steps_where_they_plainly_say_so(loaded, names, steps):
    assert loaded(loop(names)).steps().index.tolist() == steps


@pytest.mark.parametrize("is_named", [False, True])
def test_labels_give_phases_also_on_the_thread_of_the_backward(loaded, is_named):
    events = loop(["Load Data", "Forward pass", "loss.backward()", "optimizer.step()"] * 2)
    for event in events:
        if event["cat"] == "cuda_runtime" and event["args"]["correlation"] % 4 == 3:
            event["tid"] = 2
    trace = loaded(events + [label("thread_name", "pt_autograd_0", tid=2)] * is_named)

    kernels = trace.events[trace.events["kind"] == "kernel"]

    assert kernels["phase"].tolist() == ["data", "forward", "backward", "optimizer"] * 2
    assert kernels["step"].tolist() == [0] * 4 + [1] * 4


def test_registered_started_and_open_ranges(tmp_path):
    path = write_export(tmp_path / "run.sqlite", loop(["pushed"]))
    thread = (1 << 48) + (1 << 24) + 1
    rows = f"(10, 20, 59, NULL, {thread}, 77), (30, 200000, 60, 'started', {thread}, NULL), "
    rows += f"(96000, NULL, 59, 'open', {thread}, NULL), (5, NULL, 34, 'mark', {thread}, NULL)"
    script = f"INSERT INTO StringIds VALUES (77, 'registered'); INSERT INTO NVTX_EVENTS VALUES {rows}"

    trace = pv.load(changed(path, script))

    assert column(trace, "dur_ns").items() >= {"registered": 10, "started": 199_970, "open": 104_000}.items()
    assert [name for name, is_async in column(trace, "is_async").items() if is_async] == ["started"]
    assert notes(trace) == {"unfinished": 1, "not_spans": 1}
    assert trace.meta["origin_ns"] == START_NS


def test_each_process_with_a_gpu_is_a_rank_and_its_launcher_is_none(tmp_path):
    def process(pid, device):
        return [launch(0, 1, pid=pid), kernel("gemm", 5, 10 + device, device=device, correlation=1)]

    path = write_export(
        tmp_path / "job.sqlite", [launch(3, 1, "cuInit", pid=40)], process(41, 1), process(42, 0)
    )
    events = pv.load(path).events
    kernels = events[events["kind"] == "kernel"]

    assert dict(zip(events["process"], events["worker"], strict=True)) == {
        "40": "0",
        "42": "0",
        "cuda:0": "0",
        "41": "1",
        "cuda:1": "1",
    }
    assert events["name"][kernels["cause_id"]].tolist() == ["cudaLaunchKernel"] * 2
    assert pv.load_ranks(path).ranks().index.tolist() == [0, 1]


def test_a_folder_of_exports_is_a_job_whatever_else_is_in_it(tmp_path):
    for rank in (0, 1):
        write_export(tmp_path / f"report_rank{rank}.sqlite", loop(["step 0", "step 1"]))
        (tmp_path / f"report_rank{rank}.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    changed(tmp_path / "mlflow.sqlite", "CREATE TABLE runs (name)")

    job = pv.load_ranks(tmp_path)

    assert job.ranks().index.tolist() == [0, 1]
    assert "rank_unreadable" not in job.notes["kind"].tolist()


def test_an_export_reads_the_same_from_anywhere_and_is_left_as_it_was(export, tmp_path, cli):  # noqa: F811
    content, odd = export.read_bytes(), tmp_path / "a?b#c %20 é.db"
    odd.write_bytes(content)
    with fsspec.open("memory://nsight/run.sqlite.gz", "wb") as file:
        file.write(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.writestr("run.sqlite", content)
    before, trace = sorted(os.listdir(tmp_path)), pv.load(export)

    for source in (odd, io.BytesIO(content), "memory://nsight/run.sqlite.gz", tmp_path / "run.zip"):
        assert_frame_equal(pv.load(source).events, trace.events)
    assert trace.summary().splitlines()[0] in cli(f"summary {export}").out
    assert (export.read_bytes(), sorted(os.listdir(tmp_path))) == (content, before)


def test_the_environment_is_never_read(export, tmp_path, public, monkeypatch):
    seen, connect = [], sqlite3.connect

    def watched(*args, **options):
        connection = connect(*args, **options)
        connection.row_factory = lambda _, row: seen.append(row) or row
        return connection

    monkeypatch.setattr("sqlite3.connect", watched)
    pv.load(export)
    monkeypatch.undo()

    assert "gemm" in repr(seen)
    assert SECRET not in repr(seen)
    for name in PUBLIC:
        public(name).to_chrome(tmp_path / "out.json")
        assert b"planted" not in (tmp_path / "out.json").read_bytes()


def test_some_steps_load_as_in_the_whole_and_need_no_room_for_it(tmp_path, monkeypatch):
    path = write_export(tmp_path / "long.sqlite", loop([f"iteration {n}" for n in range(50, 90)]))
    whole = pv.load(path).steps()
    monkeypatch.setattr(reading, "available_bytes", lambda: 1000)

    with pytest.raises(pv.TraceError, match=r"would need .* of memory or more.*steps=range"):
        pv.load(path)
    with pytest.raises(ValueError, match=r"no step 3\. Its steps run from 50 to 89"):
        pv.load(path, steps=[3])
    columns = ["dur_ns", "wall_ns", "forward_ns"]
    assert_frame_equal(pv.load(path, steps=[60, 61, 89]).steps()[columns], whole.loc[[60, 61, 89], columns])


def test_steps_that_no_range_numbers_are_chosen_after_loading(shared, public):
    part = pv.load(shared / "traces" / "nsight" / "llm_eager.sqlite.gz", steps=[4, 5])

    assert part.steps()["wall_ns"].equals(public("llm_eager").steps()["wall_ns"].loc[[4, 5]])


KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
ENDLESS = "WITH RECURSIVE r(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM r) SELECT * FROM r"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("UPDATE META_DATA_EXPORT SET value = '4.0.1'", "unknown schema: its version is 4.0.1"),
        (f"ALTER TABLE {KERNELS} DROP COLUMN streamId", f"{KERNELS} has no column streamId"),
        (f"DROP TABLE {KERNELS}; CREATE VIEW {KERNELS} AS {ENDLESS}", "has a view .* runs no query"),
        (f"DROP TABLE {KERNELS}; CREATE VIEW {KERNELS.lower()} AS {ENDLESS}", "has a view .* runs no query"),
        ("DROP TABLE StringIds; DROP TABLE META_DATA_EXPORT", "not an export of Nsight Systems"),
    ],
)
def test_an_odd_database_is_refused_with_the_cause(export, script, words):
    with pytest.raises(pv.TraceError, match=words):
        pv.load(changed(export, script))


def test_other_views_and_triggers_are_ignored(export):
    whole = pv.load(export).events
    trigger = f"CREATE TRIGGER t AFTER INSERT ON StringIds BEGIN DELETE FROM {KERNELS}; END"

    assert_frame_equal(pv.load(changed(export, f"CREATE VIEW v AS {ENDLESS}; {trigger}")).events, whole)


def test_a_capture_without_cuda_is_refused(shared):
    with pytest.raises(pv.TraceError, match=r"no CUDA activity.*--trace=cuda,nvtx"):
        pv.load(shared / "traces" / "nsight" / "no_cuda.sqlite.gz")


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_cut_export_is_refused(export, share):
    content = export.read_bytes()
    for whole in (content, gzip.compress(content)[:-8]):
        with pytest.raises(pv.TraceError, match="is cut short"):
            pv.load(io.BytesIO(whole[: int(len(whole) * max(share, 0.3 * (whole is not content)))]))


def test_a_damaged_export_is_refused(export):
    content = export.read_bytes()

    with pytest.raises(pv.TraceError, match="is a damaged database"):
        pv.load(io.BytesIO(content[:4096] + b"\xff" * (len(content) - 4096)))


@pytest.fixture
def report(tmp_path, monkeypatch):
    """A report, and a function that puts a stand-in for nsys, with the given Python code, on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    path = tmp_path / "my run.nsys-rep"
    path.write_bytes(b"NVIDIA Tegra Profiler Report 2025")

    def install(code):
        (tmp_path / "bin" / "nsys").write_text(f"#!{sys.executable}\nimport shutil, sys\n{code}")
        (tmp_path / "bin" / "nsys").chmod(0o755)

    return path, install


def test_a_report_is_converted_by_nsys_or_gets_the_command(report, export, tmp_path):
    path, install = report
    with pytest.raises(pv.TraceError, match=r"run `nsys export --type sqlite '.*my run.nsys-rep'`"):
        pv.load(path)

    install("sys.exit('Version of the report is too new')")
    with pytest.raises(pv.TraceError, match=r"nsys could not export .*: Version of the report is too new"):
        pv.load(path)

    install(
        "assert sys.argv[1:5] == ['export', '--type', 'sqlite', '--output'] and open(sys.argv[6]).read()\n"
        f"shutil.copy({str(export)!r}, sys.argv[5]); open({str(tmp_path / 'made')!r}, 'w').write(sys.argv[5])"
    )
    for source in (path, io.BytesIO(path.read_bytes())):
        assert_frame_equal(pv.load(source).events, pv.load(export).events)
        assert not os.path.exists((tmp_path / "made").read_text())


def test_torchs_own_files_get_steps_from_labels_too():
    trace = build([span(f"iteration {n}", 10 * n, 9, "user_annotation") for n in (4, 5)])

    assert trace.steps().index.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("names", "stages"),
    [
        (["fwd", "bwd", "fwd", "fwd", "fwd", "bwd", "fwd", "fwd"], "train eval eval train eval eval"),
        (["train_step 0", "train_step 1", "val_step 0"], "eval"),
    ],
)
def test_forwards_that_no_backward_follows_evaluate(loaded, names, stages):
    found = loaded(loop(names)).steps()["stage"].tolist()

    assert found[-len(stages.split()) :] == stages.split()


def test_kernels_after_the_last_step_are_mentioned(shared):
    trace = pv.load(shared / "traces" / "nsight" / "transformer_ranges.sqlite.gz", step_mark="Warm-up Step")

    assert "of work is outside the steps" in trace.summary()


def test_a_capture_of_ranges_alone_says_that_the_gpu_was_not_measured(tmp_path):
    path = write_export(tmp_path / "run.sqlite", [span(f"step {n}", 10 * n, 9, "nvtx") for n in range(3)])

    trace = pv.load(changed(path, "INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA L4', 1, 58, 8, 9)"))

    assert trace.summary().startswith("The GPU was not measured: the capture has no kernels")


def test_a_lineup_blames_no_kernel_that_a_whole_graph_only_hides(public):
    summary = pv.compare({name: public(name) for name in ("llm_eager", "llm_graphs")}).summary()

    assert "recorded whole" in summary
    assert "sgemm" not in summary
