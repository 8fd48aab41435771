"""Paths, URLs, file objects, compression, encodings and folders."""

import bz2
import gzip
import io
import lzma

import fsspec
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.profiler import profile, schedule, tensorboard_trace_handler

import profviz as pv
from profviz.readers.files import stream
from tests.builders import chrome, load_bytes, notes, span

NAMES = [f"größe_{number} 🙂" for number in range(200)]
CONTENT = chrome([span(name, start, 1) for start, name in enumerate(NAMES)])
COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def names(trace):
    return trace.events["name"].tolist()


def cycle(step):
    return chrome(f"ProfilerStep#{step} {100 * step} 50 user_annotation")


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compression_is_told_by_content_not_by_name(tmp_path, compression):
    (tmp_path / "trace.json").write_bytes(COMPRESSORS[compression](CONTENT))

    assert names(pv.load(tmp_path / "trace.json")) == NAMES


def test_a_plain_file_may_have_a_compressed_name(tmp_path):
    (tmp_path / "trace.json.gz").write_bytes(CONTENT)

    assert names(pv.load(str(tmp_path / "trace.json.gz"))) == NAMES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_gives_the_encoding(encoding):
    assert names(load_bytes(f"\ufeff{CONTENT.decode()}\r\n".encode(encoding))) == NAMES


def test_a_file_object_is_read_and_left_open(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(CONTENT))

    for opener in (open, gzip.open):
        with opener(tmp_path / "trace.gz", "rb") as file:
            assert names(pv.load(file)) == NAMES
            assert not file.closed


def test_a_pipe_that_gives_a_byte_at_a_time_is_read():
    class Pipe:
        def __init__(self, content):
            self.content = io.BytesIO(content)

        def read(self, size):
            return self.content.read(1)

    assert names(pv.load(Pipe(gzip.compress(CONTENT)))) == NAMES


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    (tmp_path / "trace.json").write_bytes(CONTENT)
    monkeypatch.setenv("HOME", str(tmp_path))

    assert names(pv.load("~/trace.json")) == NAMES


def test_an_fsspec_url_may_name_a_file_or_a_folder(tmp_path):
    folder = f"memory://{tmp_path.name}"
    for step in (1, 2):
        fsspec.filesystem("memory").pipe(f"{folder}/w.{step}.pt.trace.json.gz", gzip.compress(cycle(step)))

    assert pv.load(f"{folder}/w.2.pt.trace.json.gz").steps().index.tolist() == [2]
    assert pv.load(folder).steps().index.tolist() == [1, 2]
    with pytest.raises(FileNotFoundError, match=r"missing\.json"):
        pv.load(f"{folder}/missing.json")


@pytest.mark.parametrize(
    ("progress", "after_s", "is_terminal", "shown"),
    [(True, 0, True, True), (False, 0, True, False), (True, 3600, True, False), (True, 0, False, False)],
)
def test_only_a_long_load_shows_a_progress_bar_and_only_in_a_terminal(
    tmp_path, monkeypatch, capsys, progress, after_s, is_terminal, shown
):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    (tmp_path / "long.json").write_bytes(CONTENT)
    monkeypatch.setattr(stream, "_PROGRESS_AFTER_S", after_s)

    pv.load(tmp_path / "long.json", progress=progress)

    assert ("long.json" in capsys.readouterr().err) == shown


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_tensorboard_folder_gives_its_cycles_on_one_clock(tmp_path):
    handler = tensorboard_trace_handler(str(tmp_path), use_gzip=True)
    with profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=2), on_trace_ready=handler) as profiler:
        for _ in range(8):
            torch.ones(4).sum()
            profiler.step()
    cycles = [pv.load(path) for path in sorted(tmp_path.iterdir())]

    trace = pv.load(tmp_path)

    assert trace.steps().index.tolist() == [2, 3, 6, 7]
    assert trace.ops().loc["aten::sum", "calls"] == 4
    assert notes(trace) == {}
    assert (trace.events["start_ns"] + trace.meta["origin_ns"]).tolist() == pd.concat(
        [one.events["start_ns"] + one.meta["origin_ns"] for one in cycles]
    ).tolist()


def test_a_folder_s_hidden_unfinished_and_unpacked_files_are_passed_over(tmp_path):
    files = {
        "host_1.9.pt.trace.json": cycle(1),
        "host_1.10.pt.trace.json": cycle(2),
        "host_1.10.pt.trace.json.gz": gzip.compress(cycle(2)),
        "host_1.11.pt.trace.json.tmp": b"{",
        "._host_1.9.pt.trace.json": b"\0\5\26\7",
        "events.out.tfevents": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    assert names(pv.load(tmp_path)) == ["ProfilerStep#1", "ProfilerStep#2"]


def test_a_folder_with_one_json_file_means_that_file(tmp_path):
    (tmp_path / "trace.json").write_bytes(CONTENT)

    assert names(pv.load(tmp_path)) == NAMES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no .*files"),
        (["a.json", "b.json"], "2 traces"),
        (["a.1.pt.trace.json", "b.1.pt.trace.json"], r"2 workers \(a, b\).*pv.merge"),
    ],
)
def test_a_folder_that_is_not_one_worker_is_refused(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_bytes(CONTENT)

    with pytest.raises(pv.TraceError, match=message):
        pv.load(tmp_path)
