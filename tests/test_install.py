"""profviz as a user gets it: in a new environment outside the checkout, without torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.lab import chromium
from tests.browser.reports import opened
from tests.conftest import SHARED

ROOT = Path(__file__).resolve().parent.parent
PUBLIC_TRACE = SHARED / "traces" / "transformer" / "after.json.gz"

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(
        not os.environ.get("PROFVIZ_INSTALL_CHECK"), reason="downloads packages; run `make install-check`"
    ),
]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("profviz-*.whl"))


def git_url(folder):
    """What is committed, and not the working tree."""
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_new_environment_turns_a_trace_into_a_working_report(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [tmp_path / "env" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    installed = run("pip", "install", "--no-compile", source(tmp_path))
    assert installed.returncode == 0, installed.stderr
    assert "No module named 'torch'" in run("python", "-c", "import torch").stderr
    trace = PUBLIC_TRACE if PUBLIC_TRACE.exists() else ROOT / "profviz" / "examples" / "transformer.json.gz"

    assert run("profviz", "report", trace, "-o", "report.html").stdout == "Wrote report.html\n"
    assert "torch is not installed" in run("profviz", "demo").stdout
    assert "pip install " in run("profviz", "export", ROOT / "notebooks" / "01-tour.ipynb").stderr

    with chromium() as browser, opened(browser, tmp_path / "report.html") as view:
        for tab in ("Timeline", "Links", "Ops"):
            view.tab(tab)
        expect(view.tab("Flame").click("aten::select_backward").details).to_contain_text("MLP_")
        expect(view.page.locator("[data-profviz-drawn]").first).to_be_visible()
