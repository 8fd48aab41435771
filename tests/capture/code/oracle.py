"""Autograd's anomaly mode asks Python where each node's forward op was run, which gives its true line."""

import sys
from unittest import mock

import torch

import profviz as pv


def found_and_true_lines(forward, file, model=None, **options):
    """The recording's links from `file`, with a column `true_line`."""

    def innermost_line():
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.endswith(file):
            frame = frame.f_back
        return [str(frame.f_lineno)] if frame else []

    # Formatting whole stacks would put a thousand frames into the recording for each op.
    with (
        mock.patch("torch.fx.traceback.format_stack", innermost_line),
        torch.autograd.set_detect_anomaly(True, check_nan=False),
        pv.record(model, **options) as run,
    ):
        loss = forward()
        loss.backward()
    nodes = [loss.grad_fn]
    for node in nodes:
        nodes += {one for one, _ in node.next_functions if one is not None and one not in nodes}
    true = {node._sequence_nr(): int(line) for node in nodes for line in node.metadata.get("traceback_", [])}
    links = run.trace.links()
    links = links[links["source"].str.contains(file, regex=False, na=False) & links["sequence_nr"].isin(true)]
    return links.assign(true_line=links["sequence_nr"].map(true))
