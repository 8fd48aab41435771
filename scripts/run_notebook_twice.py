"""Run a notebook twice in one kernel, as a second Run All does, within Binder's memory: `make binder`."""

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

# Binder gives 2 GB, and the Jupyter server needs some of that.
MOST_MB = 1800
_PRINT_PEAK = "print(__import__('resource').getrusage(0).ru_maxrss // 1024)"

if __name__ == "__main__":
    path, began = Path(sys.argv[1]), time.monotonic()
    notebook, again = (nbformat.read(path, as_version=4) for _ in range(2))
    notebook.cells += [*again.cells, nbformat.v4.new_code_cell(_PRINT_PEAK)]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()
    peak_mb = int(notebook.cells[-1].outputs[0].text)
    print(f"{path}: {time.monotonic() - began:.0f} s, {peak_mb:,} MB")
    if peak_mb > MOST_MB:
        sys.exit(f"{path} needs {peak_mb:,} MB, which is too much for Binder.")
