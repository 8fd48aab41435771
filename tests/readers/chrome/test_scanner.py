"""The compiled scanner must read what msgspec reads, and leave the rest to it."""

import gzip
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profviz as pv
from profviz.arrays import compiling
from profviz.readers.chrome import scanned_events
from tests.builders import chrome, span
from tests.readers.chrome import damage
from tests.readers.chrome.scanning import assembled, check_chunk

# Characters beyond U+FFFF are written as surrogates, which the scanner leaves to msgspec.
TEXTS = st.text(st.characters(max_codepoint=0xD7FF), max_size=8)
SCALARS = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
KEYS = st.sampled_from(["a", "", "ts", "args", *damage.ARGS])
VALUES = st.recursive(
    SCALARS | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)
RECORDS = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(["ph", "cat", "name", "pid", "tid"], SCALARS)
    | dict.fromkeys(["ts", "dur", "args", "id", "id2", "other"], VALUES),
)
STYLES = st.fixed_dictionaries({"indent": st.sampled_from([None, 1, "\t"]), "ensure_ascii": st.booleans()})


@pytest.fixture
def accepted(monkeypatch):
    """The length of each chunk that the scanner has read."""
    sizes, scanned = [], scanned_events.scanned

    def counted(chunk):
        batch = scanned(chunk)
        sizes.append(len(chunk) * (batch is not None))
        return batch

    monkeypatch.setattr(scanned_events, "scanned", counted)
    return sizes


@settings(deadline=None, max_examples=200)
@given(st.lists(RECORDS, min_size=1, max_size=4), STYLES)
def test_valid_records_are_accepted_with_the_values_that_msgspec_gives(records, style):
    assert check_chunk(json.dumps(records, **style).encode()[1:-1])


def test_whatever_is_accepted_after_a_byte_has_changed_is_valid():
    text = rb'{"ph":"X","name":"a\n\u00e9","ts":-1.5e+3,"dur":0.25,"id":7,'
    text += b'"args":{"a":[true,{},null,[]]}}, {"b":false}'
    letters = [b"", *(bytes([one]) for one in b'{}[]",:\\ 0-.eEud8\0\n\x1f\xff')]

    verdicts = [
        check_chunk(text[:at] + letter + text[at + skipped :])
        for at in range(len(text))
        for letter in letters
        for skipped in (0, 1, len(text))
    ]

    assert check_chunk(text)
    assert 0.05 < sum(verdicts) / len(verdicts) < 0.5


@pytest.mark.parametrize(
    "text",
    [
        b'{"name":"a","name":"b"}',
        b'{"\\u006eame":"a"}',
        b'{"name":"\\ud83d\\ude00"}',
        b'{"args":' + b"[" * 70 + b"]" * 70 + b"}",
        b",".join([b"{}"] * 100),
    ],
)
def test_rare_valid_text_is_left_to_msgspec(text):
    assert json.loads(b"[" + text + b"]")
    assert not check_chunk(text)


def test_odd_values_mean_the_same_to_both(accepted):
    for seed in range(60):
        content = damage.odd_trace(random.Random(seed))
        assert assembled(content, True, chunk_bytes=700) == assembled(content, False, chunk_bytes=700), seed
    assert sum(accepted) > 10_000


@pytest.mark.parametrize("layout", damage.LAYOUTS)
def test_every_layout_is_scanned(layout, accepted):
    content = damage.written(damage.document(600), layout)

    assert assembled(content, True, chunk_bytes=5000) == assembled(content, False)
    assert sum(accepted) > 0.8 * len(content)


@pytest.mark.parametrize(
    "name", ["workloads/compile_default", "workloads/timesformer_h100", "k2021jun_resnet50_w0"]
)
@pytest.mark.parametrize(("damages", "strict"), [(0, True), (1, True), (6, False)])
def test_a_real_trace_reads_the_same_also_if_it_is_damaged(shared, accepted, name, damages, strict):
    content = bytearray(gzip.decompress((shared / f"traces/{name}.json.gz").read_bytes())[:4_000_000])
    content, chance = content[: content.rfind(b"},") + 1] + b"]}", random.Random(damages)
    for at in (chance.randrange(100_000, len(content)) for _ in range(damages)):
        content[at : at + chance.randrange(300)] = b'"}'

    assert assembled(content, True, strict) == assembled(content, False, strict)
    assert sum(accepted) > (50_000 if strict and damages else len(content) / 2)


SCRIPT = """
import sys, profviz as pv
from profviz.readers.chrome import scan_pool
sys.stderr.isatty = lambda: True
alone = pv.load(sys.argv[1])
alone.summary()
print("numba" in sys.modules)
scan_pool.MIN_SCANNED_BYTES = 0
print(pv.load(sys.argv[1]).events.equals(alone.events))
"""


def run_script(folder, script=SCRIPT, **variables):
    (folder / "t.json").write_bytes(chrome([span(f"op{n % 9}", n, 1, seq=n) for n in range(5000)]))
    command = [sys.executable, "-c", script, folder / "t.json"]
    root = Path(__file__).parents[3]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, cwd=root)


def test_a_small_file_never_imports_numba_and_only_the_first_large_one_says_that_it_compiles(tmp_path):
    first, second = (run_script(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2))

    assert first.stdout.split() == second.stdout.split() == ["False", "True"], first.stderr
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr


def test_ctrl_c_while_llvm_calls_back_into_python_ends_the_load(tmp_path):
    interrupting = """
import os, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
sent = []
def interrupt(frame, *_):
    if frame.f_code.co_name == "_raw_object_cache_notify" and not sent:
        sent.append(os.kill(os.getpid(), signal.SIGINT))
import numba
sys.setprofile(interrupt), threading.setprofile(interrupt)
"""
    done = run_script(tmp_path, interrupting + SCRIPT, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    assert (done.stdout.split(), done.stderr.split()[-1]) == (["True"], "KeyboardInterrupt")


def test_a_cache_that_cannot_be_written_costs_only_the_compiling(tmp_path):
    no_folder = "from numba.core import caching; caching.CacheImpl._locator_classes.clear()"

    done = run_script(tmp_path, no_folder + SCRIPT)

    assert done.stdout.split() == ["True", "True"], done.stderr
    assert "compiling" in done.stderr


def test_no_read_leaves_its_array_when_numba_checks_the_bounds(tmp_path):
    script = "from tests.readers.chrome import test_scanner as tests\n" + (
        f"tests.{test_whatever_is_accepted_after_a_byte_has_changed_is_valid.__name__}()"
    )

    done = run_script(tmp_path, script, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))

    assert done.returncode == 0, done.stderr


def test_compiled_loops_give_what_the_others_do(shared, monkeypatch):
    def answers():
        trace = pv.load(shared / "traces/k2021jun_resnet50_w4.json.gz")
        return trace.events.to_csv(), trace.summary(), trace.what_if(0.5, phase="backward").to_csv()

    monkeypatch.setattr(compiling, "_has_numba", False)
    plain = answers()
    monkeypatch.setattr(compiling, "_has_numba", True)
    monkeypatch.setattr(compiling, "_LEAST_ROUNDS", 0)

    assert answers() == plain
