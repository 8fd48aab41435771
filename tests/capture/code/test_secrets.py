"""No string, comment or line that did not run gets into anything that a recording leaves."""

import ast
import inspect
import runpy
from dataclasses import replace

import pandas as pd
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

import profviz as pv
from profviz.tables.schema import CODE_COLUMNS
from profviz.tables.strip_literals import without_literals, without_string_values
from tests.capture.features import SEES_INTO_GRAPHS
from tests.views.report.test_redaction import unpacked
from tests.views.report.test_report import everything_in

SCRIPT = '''import torch, profviz as pv

def helper(x, key="SECRET default"):  # SECRET comment
    """SECRET docstring."""
    scale = 2
    if x.sum() < 0:
        unreached = 1234567
    else:
        x = torch.add(
            x,  # SECRET inner comment
            len(f"SECRET {key!r:>{scale}}" """SECRET
SECRET of two lines"""),
        )
    return x.mul(scale)

def batches():
    pin = 1234567
    while True:
        yield torch.ones(2)

def main():
    token = "hf_SECRET"
    pin = 1234567
    source = batches()
    next(source)
    with pv.record() as run:
        for _ in range(2):
            helper(next(source), b"SECRET bytes")
    url = "postgres://me:SECRET@db/runs"
    return run.trace

trace = main()
'''
KEPT = """def helper(x, key=""):
    scale = 2
    if x.sum() < 0:
    else:
        x = torch.add(
            x,
            len("" ""),
        )
    return x.mul(scale)
def batches():
    while True:
        yield torch.ones(2)
def main():
    with pv.record() as run:
        for _ in range(2):
            helper(next(source), "")
trace = main()"""


def code_of(trace, path):
    return trace._tables.code.query("path.str.endswith(@path)")


def outputs(trace, folder):
    trace.to_html(folder / "report.html")
    trace.save(folder / "run.profviz")
    (folder / "view.html").write_text(trace.show().embedded()._repr_mimebundle_()["text/html"])
    trace.to_chrome(folder / "run.json")
    pages = map(everything_in, sorted(folder.glob("*.html")))
    return [*pages, unpacked(folder / "run.profviz"), (folder / "run.json").read_text()]


def assert_no_secret(trace, folder):
    for text in outputs(trace, folder):
        assert "return x.mul(scale)" in text
        assert "SECRET" not in text
        assert "= 1234567" not in text


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return runpy.run_path(str(tmp_path / "train.py"))["trace"]


def test_a_script_leaves_the_lines_that_ran_and_their_headers(script, tmp_path):
    assert "\n".join(code_of(script, "train.py")["text"]) == KEPT
    assert_no_secret(script, tmp_path)
    assert pv.load(tmp_path / "run.profviz")._tables.code.equals(script._tables.code)
    assert "lines of source that ran" in (tmp_path / "report.html").read_text()


def test_a_cell_leaves_the_same(tmp_path):
    shell = InteractiveShell.instance()
    try:
        shell.run_cell(f"first = 1234567\n{SCRIPT}", store_history=True).raise_error()
        trace = shell.user_ns["trace"]
    finally:
        InteractiveShell.clear_instance()

    assert "\n".join(trace._tables.code.query("path.str.startswith('Cell')")["text"]) == KEPT
    assert_no_secret(trace, tmp_path)


def test_whole_functions_that_an_earlier_release_saved_open_and_go_no_further(script, tmp_path):
    path = code_of(script, "train.py")["path"].iloc[0]
    rows = [(path, number, 1, text) for number, text in enumerate(SCRIPT.splitlines(), 1)]
    code = pd.DataFrame(rows, columns=list(CODE_COLUMNS)).astype(CODE_COLUMNS)
    earlier = pv.Trace(replace(script._tables, code=code))

    assert earlier.lines()["text"].str.contains("SECRET").any()
    assert_no_secret(earlier, tmp_path)


@pytest.mark.parametrize("module", [inspect, torch.nn.modules.module, pd.core.common])
def test_without_its_literals_a_file_is_the_same_program(module):
    class Emptied(ast.NodeTransformer):
        def visit_JoinedStr(self, _):
            return ast.Constant("")

        def visit_Constant(self, node):
            return ast.Constant("") if isinstance(node.value, str | bytes) else node

    source = inspect.getsource(module)
    lines = without_literals(source.splitlines())

    assert len(lines) == len(source.splitlines())
    assert "#" not in "".join(lines)
    assert ast.dump(ast.parse("\n".join(lines))) == ast.dump(Emptied().visit(ast.parse(source)))


def test_text_that_cannot_be_read_is_not_kept():
    assert without_literals(["a = 1", "b = 'SECRET", "c = 2"]) == ["a = 1", "", ""]
    assert without_literals(["a = 1", "b = '''SECRET", "SECRET"]) == ["a = 1", "", ""]


@pytest.mark.skipif(not SEES_INTO_GRAPHS, reason="this torch does not say which guard failed")
def test_a_guard_that_failed_is_kept_without_the_string_that_it_compared():
    compiled = torch.compile(lambda x, token: x + (token == "a"), backend="eager")
    with pv.record(stacks=False) as run:
        compiled(torch.ones(2), "hf_SECRET")
        compiled(torch.ones(2), "another")

    (guard,) = run.trace.compilations()["guard"].dropna()
    assert "token" in guard
    assert guard.endswith(" == ''")
    assert (
        without_string_values("L['batch']['x'] == ['a', \"it's\", 'cut sho")
        == "L['batch']['x'] == ['', '', ''"
    )
