import base64
import gzip
import re
import socket

import pytest
from torch.profiler import record_function

import profviz as pv
from profviz.views.bundle import linked_module
from tests.builders import build, span


def everything_in(path):
    page = path.read_text()
    parts = re.findall(r'data-profviz="(?:view|figure|downloads)">([^<]*)', page)
    return page + "".join(gzip.decompress(base64.b64decode(part)).decode(errors="replace") for part in parts)


@pytest.mark.parametrize("as_diff", [False, True])
def test_redaction_leaves_no_host_user_or_home(tmp_path, as_diff):
    def trace(host):
        frames = [
            span("/home/alice/project/train.py(7): main", 0, 50, "python_function"),
            span(r"C:\Users\Bob Smith\lib.py(3): helper", 1, 30, "python_function"),
            span("load /tmp/torchinductor_carol/x.py", 2, 20),
            span(f"sync with {host} for dave", 30, 5),
        ]
        return build(frames, host_name=f"{host}.example.org", username="dave", out="/Users/erin/out")

    secrets = ["alice", "Bob Smith", "carol", "dave", "erin", "gpu-box-17"]
    subject = pv.diff(trace("gpu-box-17"), trace("other-box")) if as_diff else trace("gpu-box-17")
    subject.to_html(tmp_path / "plain.html")
    subject.to_html(tmp_path / "redacted.html", redact=True)
    plain, redacted = (everything_in(tmp_path / name) for name in ("plain.html", "redacted.html"))
    assert all(secret in plain for secret in (["carol", "gpu-box-17"] if as_diff else secrets))
    assert [
        secret for secret in secrets if re.search(rf"(?<![A-Za-z0-9+/]){secret}\b|/{secret}/", redacted)
    ] == []
    assert as_diff or "~/project/train.py(7): main" in redacted


def test_a_recording_is_redacted_on_another_machine_too(tmp_path, monkeypatch):
    with monkeypatch.context() as there:
        there.setattr(socket, "gethostname", lambda: "node-417")
        there.setenv("HOME", "/vol/lab-nine/fk")
        there.setenv("LOGNAME", "fkramer")
        with (
            pv.record(stacks=False) as run,
            record_function("fkramer reads /vol/lab-nine/fk/data on node-417"),
        ):
            pass
    run.trace.save(tmp_path / "run.profviz")

    pv.load(tmp_path / "run.profviz").to_html(tmp_path / "redacted.html", redact=True)

    redacted = everything_in(tmp_path / "redacted.html")
    assert "[user] reads ~/data on [host]" in redacted
    assert not re.search("fkramer|lab-nine|node-417", redacted)


@pytest.mark.parametrize("name", ["transformer/after", "rocm_resnet_checkpoint"])
def test_a_report_keeps_to_its_size_without_being_cut(shared_trace, name, tmp_path):
    shared_trace(name).to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size <= 3_000_000 + 25 * len(shared_trace(name).events)
    assert '"isCut": false' in everything_in(tmp_path / "report.html")


@pytest.mark.parametrize("host", ["page", "widget"])
def test_the_linked_module_needs_no_other_and_can_stand_in_a_script_element(host):
    assert not re.search(
        r"^import |</script|<!--", linked_module(f"hosts/{host}.js"), re.MULTILINE | re.IGNORECASE
    )
