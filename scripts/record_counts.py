"""Count the instructions that notebook 03 compares. Needs valgrind and minutes: `make counts`."""

import gzip
import re
from pathlib import Path

from torch.utils.benchmark import Timer

FOLDER = Path(__file__).parent.parent / "notebooks" / "data"
SETUP = "x, w, b = torch.ones(1, 8), torch.ones(8, 8), torch.ones(8)"
STATEMENTS = {"matmul_add": "x @ w + b", "addmm": "torch.addmm(b, x, w)"}

if __name__ == "__main__":
    for name, statement in STATEMENTS.items():
        stats = Timer(statement, SETUP).collect_callgrind(100, collect_baseline=False, retain_out_file=True)
        # The command line and the folders name the recording machine.
        text = re.sub(r"(?m)^(cmd|pid):.*\n", "", stats.stmt_callgrind_out)
        text = re.sub(r"(?m)^((?:c?ob|c?f[lie])=\(\d+\) ).*/", r"\1", text)
        (FOLDER / f"{name}.out.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
