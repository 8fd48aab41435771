from xml.sax.saxutils import quoteattr

import pytest

import profviz as pv
from tests.builders import load_bytes, notes

SIGNPOST_COLUMNS = ["start", "duration", "name", "subsystem", "process", "start-thread", "start-message"]
METAL_COLUMNS = ["start", "duration", "channel-name", "start-latency", "event-label", "process"]


def table(name, columns, rows):
    cols = "".join(f"<col><mnemonic>{column}</mnemonic><name>x</name></col>" for column in columns)
    body = "".join(f"<row>{row}</row>" for row in rows)
    return f'<node xpath="x"><schema name="{name}">{cols}</schema>{body}</node>'


def export(*tables):
    return f'<?xml version="1.0"?>\n<trace-query-result>{"".join(tables)}</trace-query-result>'.encode()


def times(start, duration):
    return f'<start-time fmt="00:00,001">{start}</start-time><duration fmt="1.000,5 µs">{duration}</duration>'


def signpost(start, duration, kind, message):
    return (
        f'{times(start, duration)}<signpost-name fmt="PyTorch{kind}Intervals"/><subsystem fmt="PyTorchMPS"/>'
        '<process fmt="Python (1.181)"><pid fmt="1.181">1181</pid></process><thread><tid>9</tid></thread>'
        f"<os-log-metadata fmt={quoteattr(message)}><string>x</string></os-log-metadata>"
    )


def signposts(*rows):
    return table("os-signpost-interval", SIGNPOST_COLUMNS, [signpost(*row) for row in rows])


METAL = table(
    "metal-gpu-intervals",
    METAL_COLUMNS,
    [
        # The process is defined inside the label, and a second cell is also tagged `duration`.
        f'{times(1000, 500)}<gpu-channel-name id="1" fmt="Compute">Compute</gpu-channel-name>'
        '<duration id="2">77</duration><formatted-label fmt="Compute Command 0    ( python (1181) )  0x2f">'
        '<process id="3" fmt="python (1181)"><pid>1181</pid></process></formatted-label><process ref="3"/>',
        '<start-time>2000</start-time><duration ref="2"/><gpu-channel-name fmt="Blit"/><sentinel/><sentinel/>'
        '<process ref="3"/>',
        f'{times(3000, 900)}<gpu-channel-name ref="1"/><sentinel/><formatted-label fmt="&lt;private&gt;"/>'
        '<process fmt="WindowServer (99)"><pid>99</pid></process>',
    ],
)


def rows(trace, *columns):
    return trace.events[list(columns)].to_numpy().tolist()


def test_torchs_signposts_are_ops_copies_and_fallbacks():
    trace = load_bytes(
        export(
            signposts(
                (100, 50, "Operation", "aten::mps_linear:f32[8, 4]:f32[2,4] (id=G1, run=2)"),
                (200, 20, "Copy", "BlitCopySync: MPS:Float[2, 3] --> CPU:Float[2, 3] (len=24 bytes)"),
                (
                    300,
                    90,
                    "CPUFallback",
                    "CPU Fallback::aten::i0:MPS:Float[4] (id=1, run=1, CopyOverhead=1 KiB)",
                ),
                (400, 30, "Operation", "<private>"),
                (500, 10, "Copy", "MemCopy: CPU:Float[2, 3] --> MPS:Float[2, 3] (len=24 bytes)"),
            )
        )
    )
    assert rows(trace, "name", "kind", "device", "start_ns", "dur_ns") == [
        ["aten::mps_linear", "kernel", "mps:0", 0, 50],
        ["BlitCopySync MPS to CPU", "memcpy", "mps:0", 100, 20],
        ["CPU Fallback::aten::i0", "op", "cpu", 200, 90],
        ["MPS operation", "kernel", "mps:0", 300, 30],
        ["MemCopy CPU to MPS", "op", "cpu", 400, 10],
    ]
    assert trace.events["shapes"][0] == "[[8, 4], [2, 4]]"
    assert notes(trace)["private_labels"] == 1
    assert trace.fallbacks()[["key", "total_ns"]].to_numpy().tolist() == [["aten::i0", 90]]
    assert trace.fallbacks()["copy_ns"].isna().all()


def test_metal_intervals_follow_refs_and_keep_to_the_python_process():
    trace = load_bytes(export(METAL))
    assert rows(trace, "name", "kind", "thread", "dur_ns") == [
        ["Compute Command 0", "kernel", "Compute", 500],
        ["Blit", "memcpy", "Blit", 77],
    ]
    assert notes(trace)["other_processes"] == 1


@pytest.mark.parametrize("process", [99, "windowserver"])
def test_another_process_can_be_chosen(process):
    assert rows(load_bytes(export(METAL), process=process), "name", "dur_ns") == [["Compute", 900]]


def test_where_the_process_is_unclear_the_error_lists_them():
    with pytest.raises(pv.TraceError, match=r"several processes.*game \(1181\), WindowServer \(99\)"):
        load_bytes(export(METAL.replace("python", "game")))
    with pytest.raises(pv.TraceError, match="no process 7"):
        load_bytes(export(METAL), process=7)


def test_work_that_would_count_twice_is_noted():
    shared_buffer = signposts((0, 50, "Operation", "aten::a"), (1, 50, "Operation", "aten::b"))
    assert notes(load_bytes(export(shared_buffer)))["shared_command_buffers"] == 1
    both = load_bytes(export(shared_buffer, METAL))
    assert both.kernels()["total_ns"].sum() == 577
    assert notes(both)["signposts_not_work"] == 2


def test_a_cut_file_keeps_its_whole_rows():
    content = export(METAL)
    cut = content[: content.index(b"WindowServer")]
    with pytest.warns(pv.TraceWarning, match="truncated"):
        assert len(load_bytes(cut).events) == 2
    with pytest.raises(pv.TraceError, match="at byte"):
        load_bytes(cut, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            export(table("time-profile", ["time"], ["<a/>"])),
            "'time-profile'.*os-signpost-interval.*metal-gpu",
        ),
        (b'<?xml version="1.0"?><trace-toc><run/></trace-toc>', "table of contents"),
        (b'<?xml version="1.0"?><svg/>', "no Instruments export"),
        (export(signposts()), "no rows"),
        (b'<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "text">]><a>&e;</a>', "entities"),
        (export("<a>" * 1000), "more than 200 deep"),
    ],
)
def test_other_xml_is_named_for_what_it_is(content, message):
    with pytest.raises(pv.TraceError, match=message):
        load_bytes(content)


def test_the_public_sample_has_its_two_intervals(shared):
    trace = pv.load(shared / "traces" / "xctrace_signpost_intervals.xml.gz")
    assert rows(trace, "name", "dur_ns") == [["PreFlight", 820_000_000], ["MCPFindProject", 140_000_000]]
