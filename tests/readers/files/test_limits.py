"""Limits, inputs that could take quadratic time, and interrupted loads. Work is counted, never timed."""

import gc
import gzip
import io
import json
import os
import random
import tracemalloc
import weakref
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import profviz as pv
from profviz.arrays.forest import depths
from profviz.queries.flame_graphs import flame_costs
from profviz.readers.chrome import event_stream, repair
from profviz.readers.chrome.records import Records
from profviz.readers.files import limits, stream
from profviz.tables.naming.keys import key_of
from profviz.tables.naming.labels import short_label
from profviz.tables.schema import Kind
from profviz.writers.saved import write_stored
from tests.builders import build, chrome, kernel, load_bytes, notes, span
from tests.readers.chrome.damage import document, load_quietly, read, written
from tests.readers.test_instruments import export, signposts

MIB = 1 << 20
EVENT = b'{"ph":"X","name":"a","pid":1,"tid":1,"ts":1,"dur":1'
HEAD = b'{"traceEvents":[' + EVENT + b"},"
ROW = b'<?xml version="1.0"?><trace-query-result><node><schema name="os-signpost-interval"/><row>'


class Endless:
    """A file that repeats `unit` for ever after `start`."""

    def __init__(self, start, unit):
        self.rest, self.unit, self.given = start, unit, 0

    def read(self, size):
        assert self.given < 100 * MIB, "no limit stopped the reader"
        self.rest += self.unit * (max(0, size - len(self.rest)) // len(self.unit) + 1)
        data, self.rest = self.rest[:size], self.rest[size:]
        self.given += len(data)
        return data


@pytest.mark.parametrize(
    ("start", "unit", "message"),
    [
        (HEAD + b'{"name":"', b"a", "event larger than the limit of 4 MiB at byte 69"),
        (HEAD + b'{"args":[', b'{"a":1},', "event larger than the limit"),
        (HEAD, b" ", "blank longer than the limit"),
        (b'{"note":"', b"a", "limit of 4 MiB of metadata"),
        (HEAD[:-1] + b'],"note":"', b"a", "limit of 4 MiB of metadata"),
        (HEAD + b'{"args":', b"[", "deeper than the limit of 200"),
        (HEAD + b'{"ts":inf,"args":', b'{"a":', "deeper than the limit of 200"),
        (b'{"a":' + b"[" * 300 + b"]" * 300 + b"," + HEAD[1:], b" ", "deeper than the limit of 200"),
        (ROW, b"<a>", "200 deep"),
        (ROW, b"<a/>", "100,000 elements"),
        (ROW + b"<a>", b"text", "over 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_endless_input_is_refused_early(monkeypatch, start, unit, message):
    monkeypatch.setattr(limits, "MAX_EVENT_BYTES", 4 * MIB)
    monkeypatch.setattr(limits, "MAX_METADATA_BYTES", 4 * MIB)
    file = Endless(start, unit)

    with pytest.raises(pv.TraceError, match=message):
        pv.load(file, progress=False)

    assert file.given < (18 if "16 MiB" in message else 6) * MIB


def test_a_decompression_bomb_is_refused_in_little_memory(monkeypatch):
    bomb = pa.compress(HEAD, "zstd", asbytes=True) + pa.compress(bytes(8 * MIB), "zstd", asbytes=True) * 1000
    monkeypatch.setattr(limits, "RATIO_FREE_BYTES", 4 * MIB)
    monkeypatch.setattr(limits, "MAX_RATIO", 25)
    tracemalloc.start()
    try:
        with pytest.raises(pv.TraceError, match="more than the limit of 25 times its size"):
            load_bytes(bomb, progress=False)
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()


def test_the_unpacked_size_has_a_limit_at_any_ratio(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)

    with pytest.raises(pv.TraceError, match="unpacks to more than the limit"):
        load_bytes(gzip.compress(written(document(20), "pretty")))


@pytest.mark.parametrize("last", [b"1", b"inf"])
def test_json_may_nest_up_to_the_limit(last):
    nested = b"[" * 195 + last + b"]" * 195

    found, _ = read(HEAD + EVENT + b',"args":{"a":' + nested + b"}}]}")

    assert json.dumps(found["traceEvents"][1]["args"]).count("[") == 195


def test_a_number_too_long_for_python_is_no_crash():
    huge = b"9" * 5000
    label = b'{"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{"name":"main","n":%b}}' % huge
    trace = load_quietly(HEAD + label + b"," + EVENT + b',"args":{"Input Dims":[[%b]],"n":1}}]}' % huge)

    assert [trace.args(id).get("n") for id in (0, 1)] in ([None, 1], [1, None])


REPEATS = {
    "objects in arguments": lambda n: EVENT + b',"args":[' + b'{"a":1},' * 20 * n + b"{}]}",
    "damaged events": lambda n: (EVENT + b',"args":{"a":inf}},') * n + EVENT + b"}",
    "events that never close": lambda n: (EVENT + b',"id":inf,"args":[') * n,
    "strings that never close": lambda n: b'{"ph":"X"x' * n,
    "quotes": lambda n: EVENT + b',"args":[' + b'"a"b",' * n + b"1]}",
}


@pytest.mark.parametrize("kind", REPEATS)
def test_parsing_grows_in_step_with_the_damage(monkeypatch, kind):
    seen, decode, start = [], event_stream.decode_events, repair.JsonRepairer.__init__
    monkeypatch.setattr(event_stream, "decode_events", lambda text: seen.append(len(text)) or decode(text))
    monkeypatch.setattr(
        repair.JsonRepairer,
        "__init__",
        lambda self, text, **how: seen.append(len(text)) or start(self, text, **how),
    )

    def bytes_parsed(count):
        seen.clear()
        read(HEAD + REPEATS[kind](count) + b"]}")
        return sum(seen)

    assert bytes_parsed(2000) < 7 * bytes_parsed(500)


@pytest.mark.parametrize("unit", ["a", "0", "<", "<a>", "Ops", "reduce_kernel", "1a"])
def test_a_huge_name_gets_a_key_and_a_short_label(unit):
    """The input is so large that this test would hang if reading took quadratic time."""
    name = unit * (200_000 // len(unit)) + "!"

    assert key_of(name).endswith("!")
    for start in ("", "reduce_kernel<", "_ZN1aI", "<built-in method a of "):
        assert max(len(short_label(start + name, kind)) for kind in (Kind.KERNEL, Kind.PYTHON)) <= 80


def stack(depth, name="f", cat="cpu_op"):
    return [span(name, level, 2 * (depth - level), cat) for level in range(depth)]


def test_a_stack_deeper_than_python_s_own_is_analysed():
    trace = build(stack(3000))

    assert trace.events["depth"].tolist() == list(range(3000))
    assert trace.ops()["self_ns"].sum() == 6_000_000
    assert "f" in trace.summary()
    assert depths(flame_costs(trace._tables, "top-down", "all").tree.parent).max() == 3000


@pytest.mark.parametrize(
    ("limit", "name", "what"),
    [("MAX_STACK_DEPTH", "f", "calls"), ("MAX_MODULE_DEPTH", "nn.Module: M_0", "modules")],
)
def test_a_stack_past_the_limit_is_refused(monkeypatch, limit, name, what):
    monkeypatch.setattr(limits, limit, 21)

    assert build(stack(21, name, "python_function")).events["depth"].max() == 20
    with pytest.raises(pv.TraceError, match=f"nests {what} deeper than the limit of 21"):
        build(stack(22, name, "python_function"))


def test_more_devices_than_the_limit_are_refused():
    events = [
        span("aten::mm", 0, 9),
        *(kernel("gemm", 1, 2, device=n) for n in range(limits.MAX_DEVICES + 1)),
    ]

    assert len(build(events[:-1]).devices()) == limits.MAX_DEVICES
    with pytest.raises(pv.TraceError, match="more devices than the limit of 1,024"):
        build(events)


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True)],
    ids=["plain", "gzip", "zstd"],
)
def test_an_interrupted_load_leaves_no_file_bar_or_columns(tmp_path, monkeypatch, pack):
    from tqdm import tqdm

    noise = random.Random(0)
    content = pack(chrome([span(noise.randbytes(500).hex(), start, 1) for start in range(5000)]))
    (tmp_path / "trace").write_bytes(content)
    opened = []

    class Interrupted(io.FileIO):
        def read(self, size):
            if self.tell() > 0.8 * len(content):
                raise KeyboardInterrupt
            return super().read(min(size, 1 << 16))

    monkeypatch.setattr(
        "profviz.readers.files.locations._open",
        lambda path, stack: opened.append(Interrupted(path)) or stack.enter_context(opened[0]),
    )
    monkeypatch.setattr(stream, "_PROGRESS_AFTER_S", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    columns, start = [], Records.__init__
    monkeypatch.setattr(Records, "__init__", lambda self: columns.append(weakref.ref(self)) or start(self))

    with pytest.raises(KeyboardInterrupt) as kept:
        pv.load(tmp_path / "trace")

    gc.collect()
    assert kept.value.__traceback__ is not None
    assert opened[0].closed
    assert not tqdm._instances
    assert [alive() for alive in columns] == [None]
    assert os.listdir(tmp_path) == ["trace"]


XML = export(signposts(*((100 * n, 50, "Operation", f"aten::op{n}:f32[2]") for n in range(3))))


@pytest.mark.parametrize(("raw", "note"), [(b"\x1b", "control_character"), (b"\xff", "invalid_utf8")])
def test_a_byte_that_xml_forbids_costs_no_row(raw, note):
    damaged = XML.replace(b"op1:", b"op1:" + raw)

    trace = load_quietly(damaged)

    assert (trace.events["name"].tolist(), notes(trace)[note]) == (["aten::op0", "aten::op1", "aten::op2"], 1)
    with pytest.raises(pv.TraceError, match=f"at byte {damaged.index(raw):,}"):
        load_bytes(damaged, strict=True)


def test_xml_cut_anywhere_gives_exactly_its_whole_rows():
    for cut in random.Random(0).sample(range(len(XML)), 8):
        if whole := XML[:cut].count(b"</row>"):
            assert load_quietly(XML[:cut]).events["name"].tolist() == [f"aten::op{n}" for n in range(whole)]
        else:
            with pytest.raises(pv.TraceError):
                load_bytes(XML[:cut])


def test_a_long_xml_value_is_not_copied_whole_into_every_row():
    trace = load_bytes(export(signposts((0, 5, "Operation", "aten::mm:" + "x" * MIB))))

    assert len(trace.args(0)["message"]) == 4096


def test_a_saved_file_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "RATIO_FREE_BYTES", MIB)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("profviz.json", b" " * 4 * MIB)

    with pytest.raises(pv.TraceError, match="limit of 250 times its size"):
        load_bytes(packed.getvalue())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tables: tables.with_columns(dur_ns=np.array(["a", "b"])), "column dur_ns is of type"),
        (lambda tables: tables.with_columns(dur_ns=np.array([1, -1])), "negative"),
        (lambda tables: tables.with_columns(parent_id=np.array([1, 0])), "before its parent"),
        (lambda tables: tables.with_columns(args_row=np.array([0, 9])), "lacks the arguments"),
        (lambda tables: replace(tables, steps=tables.steps.drop(columns="step")), "lacks the column step"),
    ],
)
def test_a_saved_file_with_valid_checksums_and_wrong_tables_is_refused(tmp_path, change, cause):
    write_stored(change(build("a 0 9\nb 1 2")._tables), tmp_path / "odd.profviz")

    with pytest.raises(pv.TraceError, match=cause):
        pv.load(tmp_path / "odd.profviz")


@pytest.mark.parametrize("how", [{}, {"how": b"\xff"}])
def test_an_older_saved_file_that_cannot_be_upgraded_is_refused(tmp_path, monkeypatch, how):
    monkeypatch.setattr("profviz.writers.saved.FORMAT_VERSION", 2)
    tables = build("a 0 9\nb 1 2")._tables
    links = pd.DataFrame({"backward_id": [1], **how})
    write_stored(replace(tables, links=links), tmp_path / "odd.profviz")

    with pytest.raises(pv.TraceError, match="column how"):
        pv.load(tmp_path / "odd.profviz")


@pytest.mark.parametrize(
    ("name", "label"),
    [
        (
            "_ZN19cutlass_cudnn_train6KernelINS_4conv6kernel12ImplicitGemmILi4EEEEEvNT_6ParamsE",
            "ImplicitGemm",
        ),
        ("_ZN2ck12_GLOBAL__N_19conv_fwd3INS_4GemmEEEvv", "conv_fwd3"),
        (
            "_ZN2at6native18elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_10MulFunctorIfEEEEEEviT0_",
            "MulFunctor (elementwise_kernel)",
        ),
        ("_Z3addIfEvPT_", "add"),
        ("_Zebra", "_Zebra"),
    ],
)
def test_a_mangled_kernel_name_is_labelled_as_if_it_were_not(name, label):
    assert short_label(name, Kind.KERNEL) == label


def test_events_that_cause_each_other_do_not_hang_the_analysis():
    call = "rpc_async#f(a -> b)"
    launch = span(f"{call}#remote_op: mm", 9, 10, "cuda_runtime", correlation=1)

    trace = load_quietly(chrome([span("ProfilerStep#0", 0, 50), launch, kernel(call, 18, 5, correlation=1)]))

    assert trace.events["cause_id"].tolist() == [-1, 2, 1]
    assert trace.events["step"].tolist()[:2] == [0, 0]
    assert len(trace.select(under=1).events) == 2
    assert "3 events" in trace.summary()
