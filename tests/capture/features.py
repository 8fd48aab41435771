"""What the installed torch can't do, for the tests that need it."""

import pytest
import torch

from profviz.capture import private

HAS_ALL_THREADS = private.all_threads_config() is not None
needs_all_threads = pytest.mark.skipif(not HAS_ALL_THREADS, reason="this torch can't record all threads")
HAS_ACTIVITIES = hasattr(torch._C._autograd._ProfilerResult, "trace_activities")
SEES_INTO_GRAPHS = torch.__version__ >= "2.11"
# The notes of a recording in which nothing went wrong.
USUAL_NOTES = set() if HAS_ALL_THREADS else {"all_threads_unsupported"}
