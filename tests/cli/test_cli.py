"""The `profviz` command on files: what it prints, writes and exits with."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

import profviz as pv
from profviz.cli.main import main
from tests.builders import chrome, span
from tests.callgrind_samples import SAMPLE
from tests.queries.compare.runs import run
from tests.queries.repro.scripts import op
from tests.views.report.test_report import everything_in

STEP = """
    ProfilerStep#1  0 100  user_annotation
      aten::mm     10  60
      aten::add    70  20
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run the command in a folder that has `step.json` and the callgrind file `counts.out`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["profviz"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("step.json").write_bytes(chrome(STEP))
    Path("counts.out").write_text(SAMPLE)

    def call(line):
        status = main(line.split())
        return Result(status, *capfd.readouterr())

    return call


def test_help_imports_nothing_slow_by_either_name():
    for command in ([Path(sysconfig.get_path("scripts"), "profviz")], [sys.executable, "-m", "profviz"]):
        traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run([*command, "diff", "--help"], capture_output=True, text=True, env=traced)

        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
        assert (done.returncode, "--fail-above" in done.stdout) == (0, True)
        assert imported - sys.stdlib_module_names >= {"profviz"}
        assert not imported & {"numpy", "pandas", "torch", "plotly", "nbformat"}


def test_summary_tells_a_trace_from_counts_by_content(cli):
    os.rename("counts.out", "counts.json")

    assert cli("summary step.json") == (0, pv.load("step.json").summary() + "\n", "")
    assert cli("summary counts.json") == (0, pv.load_callgrind("counts.json").summary() + "\n", "")


def test_json_has_raw_numbers(cli):
    trace, counts = cli("summary step.json --json --top 1").data, cli("summary counts.out --json").data

    assert [(op["key"], op["self_ns"]) for op in trace["ops"]] == [("aten::mm", 60_000)]
    assert (trace["kind"], trace["events"], trace["steps"][0]["dur_ns"]) == ("trace", 3, 100_000)
    assert (counts["kind"], counts["totals"][0]["instructions"]) == ("counts", 335)
    assert counts["functions"][0]["spread"] is None


def test_damage_is_one_warning_or_with_strict_an_error(cli):
    Path("cut.json").write_bytes(chrome(STEP)[:-30])

    repaired, refused = cli("summary cut.json --json"), cli("summary cut.json --strict")

    assert (repaired.status, repaired.err) == (0, f"profviz: warning: {repaired.data['warnings'][0]}\n")
    assert (refused.status, "without --strict" in refused.err) == (2, True)


@pytest.mark.parametrize("output", ["run.profviz", "run.json", "run.json.gz"])
def test_convert_keeps_the_events(cli, output):
    assert cli(f"convert step.json {output}") == (0, f"Wrote {output}\n", "")

    assert pv.load(output).events["dur_ns"].tolist() == [100_000, 60_000, 20_000]
    assert (
        Path(output).read_bytes()[:1]
        == {".profviz": b"P", ".json": b"{", ".gz": b"\x1f"}[Path(output).suffix]
    )


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("report step.json", "step.html"),
        ("report counts.out -o c.html", "c.html"),
        ("convert step.json s.html", "s.html"),
        ("diff step.json step.json -o d.html", "d.html"),
    ],
)
def test_reports_are_written(cli, line, output):
    assert cli(f"{line} --json").data["outputs"] == [output]
    assert Path(output).read_text("utf-8").lower().startswith("<!doctype html>")


def test_a_report_takes_its_options(cli):
    Path("host.json").write_bytes(chrome(STEP + "save on gpu-node-17  91 5", host_name="gpu-node-17"))

    cli("report host.json --title Tuesday")
    cli("report host.json --redact --max-events 2 -o redacted.html")

    plain, redacted = (everything_in(Path(name)) for name in ("host.html", "redacted.html"))
    assert ("<title>Tuesday" in plain, "gpu-node-17" in plain, "gpu-node-17" in redacted) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("summary missing.json", "missing.json: No such trace"),
        ("summary notes.txt", "notes.txt is not a trace"),
        ("summary nosuchscheme://trace.json", "nosuchscheme"),
        ("summary", "required: TRACE"),
        ("sumary step.json", "invalid choice"),
        ("report step.json -o step.json", "is also the input"),
        ("report step.json -o nowhere/r.html", "does not exist"),
        ("report step.json -o .", "is a folder"),
        ("convert step.json step.csv", "must end in one of"),
        ("convert counts.out c.profviz", "only a trace"),
        ("diff step.json", "Give BEFORE and AFTER"),
        ("diff step.json step.json --after step.json", "Give BEFORE and AFTER"),
        ("diff step.json counts.out", "step.json (trace) with counts.out (counts)"),
        ("diff step.json step.json --by colour", "'colour'"),
        ("diff step.json step.json --metric bytes", "was not measured"),
        ("diff step.json step.json --fail-above 0.05", "such as 5%"),
        ("diff step.json step.json --fail-unclear", "needs a limit"),
        ("diff step.json missing.json --fail-above 5%", "missing.json"),
        ("run", "Give a script"),
        ("run missing.py", "no such script"),
        ("run -m no_such_module", "no module named"),
        ("run --steps 0 notes.txt", "at least 1"),
        ("run -o nowhere/r.profviz notes.txt", "does not exist"),
        ("export notes.txt", "is not a notebook"),
        ("export step.json", "is not a notebook"),
        ("export missing.ipynb", "missing.ipynb"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(cli, line, cause):
    Path("notes.txt").write_text("Dear diary")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    status, out, err = cli(line)

    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_fault_of_profviz_is_not_mistaken_for_a_failed_gate(cli, monkeypatch):
    monkeypatch.setattr(pv.Diff, "totals", lambda self: 1 / 0)

    result = cli("diff step.json step.json --fail-above 5%")

    assert (result.status, "ZeroDivisionError" in result.err) == (3, True)


def test_names_cannot_drive_the_terminal(cli):
    name = "\x1b]0;title\x07\x9b2J\r\u202e\nforged"
    for file, dur in (("old.json", 10), ("new.json", 90)):
        Path(file).write_bytes(chrome([span(name, 0, dur)]))
    Path("bad.out").write_text(f"events: Ir\nfn=f\n1 5\n{name}\n")

    for line in ("summary old.json", "diff old.json new.json", "summary old.json --json", "summary bad.out"):
        _, out, err = cli(line)

        assert "title" in out + err
        assert (out + err).replace("\n", "").isprintable()
        assert "\nforged" not in out + err
    assert cli("summary old.json --json").data["ops"][0]["key"] == name


def test_diff_lists_the_largest_change_first(cli):
    run(0).save("old.profviz")
    run(1, layers={3: (8, 100)}).save("new.profviz")

    lines = cli("diff old.profviz new.profviz --top 2 --labels main branch").out.splitlines()
    data = cli("diff old.profviz new.profviz --json --by op --metric calls").data

    assert "(main)" in lines[0]
    assert lines[-4].split() == ["before", "after", "delta", "verdict", "module"]
    assert lines[-3].split()[-3:] == ["slower", "Layer_3", "forward"]
    assert (data["table"][0]["key"], data["table"][0]["delta"], data["gate"]) == ("aten::mm", 4, None)
    assert data["totals"]["calls"]["ratio"] == 45 / 41


@pytest.mark.parametrize(
    ("after", "options", "status", "said"),
    [
        ({"layers": {3: (12, 100)}}, "5%", 1, "Failed: wall time grew by"),
        ({"layers": {3: (12, 100)}}, "50%", 0, "within the limit of 50%"),
        ({"layers": {3: (45, 100)}}, "100% --metric calls", 0, "calls grew by 100%, within"),
        ({"layers": {3: (45, 100)}}, "99.9% --metric calls", 1, "calls grew by 100%, above"),
        ({"layers": {3: (1, 10)}}, "0 --fail-unclear", 0, "fell by"),
        ({"speed": 1.2}, "5%", 0, "To decide, record three or more runs a side"),
        ({"speed": 1.2}, "5% --fail-unclear", 1, "unclear"),
        ({"speed": 1.3}, "5%", 1, "over 25% is too much to pass"),
        ({"speed": 10}, "5%", 1, "over 25% is too much to pass"),
        ({"speed": 10}, "1000%", 0, "within the limit"),
        ({"speed": 1.3}, "50% --fail-unclear", 0, "within the limit"),
    ],
)
def test_the_gate_fails_on_growth_that_is_not_noise(cli, after, options, status, said):
    run(0).save("old.profviz")
    run(1, **after).save("new.profviz")

    result = cli(f"diff old.profviz new.profviz --fail-above {options}")

    assert (result.status, result.err) == (status, "")
    assert said in result.out.splitlines()[-1]


@pytest.mark.parametrize("mark", ["Optimizer.step#SGD.step", "label"], ids=["inferred", "none"])
def test_the_gate_does_not_hold_a_marked_step_against_another_unit(cli, mark):
    def work(count):
        return [span("aten::mm", 10 * n + 1, 5) for n in range(count)]

    marks = [span(mark, 10 * n + 7, 2, "user_annotation") for n in range(30)]
    Path("marked.json").write_bytes(chrome([span("ProfilerStep#0", 0, 100, "user_annotation"), *work(10)]))
    Path("unmarked.json").write_bytes(chrome([*marks, *work(30)]))

    for pair in ("marked.json unmarked.json", "unmarked.json marked.json"):
        result = cli(f"diff {pair} --fail-above 5%")
        assert (result.status, "not marked in the same way" in result.err) == (2, True)


def test_repeated_runs_decide_what_one_run_cannot(cli):
    for seed in range(3):
        run(seed).save(f"old{seed}")
        run(seed + 3, speed=1.3).save(f"new{seed}")

    result = cli("diff --before old0 old1 old2 --after new0 new1 --after new2 --fail-above 5% --json")

    gate = result.data["gate"]
    assert (result.status, gate["passed"], gate["verdict"]) == (1, False, "slower")
    assert gate["change_percent"] == pytest.approx(30, abs=4)


def test_the_gate_takes_instruction_counts(cli):
    for name, count in (("old.out", 1000), ("new.out", 1020)):
        Path(name).write_text(f"events: Ir\nfn=work\n1 {count}\n")

    assert [cli(f"diff old.out new.out --fail-above {limit}").status for limit in ("1%", "2%")] == [1, 0]


def test_compare_prints_its_runs_and_both_commands_print_markdown_that_stays_text(cli):
    Path("odd.json").write_bytes(
        chrome([span("ProfilerStep#1", 0, 300, "user_annotation"), span("a|b <img> @all", 1, 200)])
    )

    data = cli("compare main=step.json main=step.json odd.json --json -o runs.html").data
    assert [(run["label"], run["runs"], run["wall_ns"]) for run in data["runs"]] == [
        ("main", 2, 100_000),
        ("odd", 1, 300_000),
    ]
    assert Path("runs.html").exists()
    assert "100 µs  step" in cli("compare step.json odd.json").out
    for command in ("compare", "diff"):
        lines = cli(f"{command} step.json odd.json --markdown --by op").out.splitlines()
        assert lines[0].startswith("**")
        assert any(line.startswith(r"| a\|b \<img\> @<!-- -->all | 0 ns | 200 µs") for line in lines)
    assert "two or more runs" in cli("compare step.json").err
    data = cli("compare lr=0.1=step.json lr=0.2=odd.json --json").data
    assert [run["label"] for run in data["runs"]] == ["lr=0.1", "lr=0.2"]


@pytest.mark.parametrize(
    "line", ["diff step.json step.json", "diff counts.out counts.out", "compare a=step.json b=step.json"]
)
def test_by_key_is_by_op(cli, line):
    assert cli(f"{line} --by key --json").data == cli(f"{line} --by op --json").data


def test_a_report_never_takes_the_place_of_a_trace(cli):
    cli("convert step.json kept.profviz")

    for command in ("report step.json", "diff step.json step.json", "compare a=step.json b=step.json"):
        assert "a report is HTML" in cli(f"{command} -o kept.profviz").err
    assert len(pv.load("kept.profviz").events) == 3


def test_a_diffs_report_opens_with_the_rows_and_the_metric_that_were_asked_for(cli):
    cli("diff step.json step.json --by phase --metric calls -o diff.html")

    assert '"shared": {"by": "phase", "metric": "calls"}' in everything_in(Path("diff.html"))


@pytest.mark.parametrize("has_browser", [True, False])
def test_open_writes_a_report_and_hands_it_to_the_browser(tmp_path, example, monkeypatch, capfd, has_browser):
    opened = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("webbrowser.open", lambda address: opened.append(address) or has_browser)
    example.select(steps=2, phase="optimizer").save("my run.profviz")

    assert main(["open", "my run.profviz"]) == 0

    assert opened == [(tmp_path / "my run.html").as_uri()]
    assert "data-profviz" in (tmp_path / "my run.html").read_text()
    assert ("No browser was found" in capfd.readouterr().out) != has_browser


def test_repro_takes_an_id_or_a_name_or_else_the_costliest_op(cli):
    durations = [("neg", 90), ("exp", 50), ("exp", 20), ("exp", 30)]
    calls = [
        op(f"aten::{name}", ("float", [4]), at=100 * at, dur=dur) for at, (name, dur) in enumerate(durations)
    ]
    Path("ops.json").write_bytes(chrome(calls))

    assert cli("repro ops.json 1").out == pv.load("ops.json").repro(1)
    assert cli("repro ops.json neg --json").data["id"] == 0
    assert cli("repro ops.json -o repro.py").out == "Wrote repro.py\n"
    assert Path("repro.py").read_text() == pv.load("ops.json").repro(3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("step.json", "No costly op"),
        ("step.json 0", "can't be rebuilt"),
        ("step.json 999", "no event with id 999"),
        ("step.json absent", "no op or kernel named absent"),
        ("step.json 0 -o step.json", "also the input"),
        ("counts.out", "instruction counts"),
    ],
)
def test_repro_refuses_in_one_line(cli, line, cause):
    status, out, err = cli(f"repro {line}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
