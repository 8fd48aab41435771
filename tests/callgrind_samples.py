"""Small callgrind files, and torch's results without running valgrind."""

import io
import textwrap

from profviz.api.counts import load_callgrind

# main 10 + add 300 (of which 40 inlined, 60 in malloc, 100 in a second level of itself) + look-up 25.
SAMPLE = """\
# callgrind format
version: 1
creator: callgrind-3.19.0
positions: instr line
events: Ir D1mr
summary: 335 7

ob=(1) /usr/bin/python
fl=(1) main.c
fn=(1) main
0x10 3 10 1
cob=(2) /site/torch/lib/libtorch_cpu.so
cfi=(2) ???
cfn=(2) at::add(at::Tensor const&)
calls=10 0x90 0
+4 +1 300 6
cfi=(3) Objects/dictobject.c
cfn=(3) lookdict_unicode
calls=5 0x70 9
* * 25

fl=(3)
fn=(3)
0x70 9 25

ob=(2)
fl=(2)
fn=(2)
0x90 0 100 2
fi=(4) inline.h
+8 12 40
fe=(2)
jcnd=3/4 +9 *
-2 0
cob=(3) /lib/libc10.so
cfn=(4) malloc
calls=20 0x50 0
+1 0 60 4
cfn=(5) at::add(at::Tensor const&)'2
calls=10 0x90 0
+1 0 0x64

fn=(5)
0x90 0 100

ob=(3)
fn=(4)
0x50 0 60 4

totals: 335 7
"""


def counts_of(text, **options):
    return load_callgrind(io.BytesIO(textwrap.dedent(text).encode()), **options)


def sample_counts():
    return counts_of(SAMPLE, iterations=10)


def stats_of(rows, *, inclusive=None, baseline=None, out=None, number=10, stmt="x + 1"):
    """torch's `CallgrindStats`, from counts by `file:function [library]`."""
    from torch.utils.benchmark import CallgrindStats, FunctionCounts
    from torch.utils.benchmark.utils.common import TaskSpec
    from torch.utils.benchmark.utils.valgrind_wrapper.timer_interface import FunctionCount

    def table(counts, is_inclusive):
        return FunctionCounts(
            tuple(FunctionCount(n, name) for name, n in (counts or {}).items()), is_inclusive
        )

    return CallgrindStats(
        TaskSpec(stmt, setup="pass"),
        number,
        False,
        *(table(baseline, True), table(baseline, False)),
        *(table(inclusive or rows, True), table(rows, False)),
        out,
    )
