"""The labels and Python frames by which torch marks the parts of a training loop.

A pattern is matched at the start of a key.
"""

import re

from profviz.tables.schema import Phase
from profviz.tables.vocabulary.compiler import COMPILING

STEP_PREFIX = "ProfilerStep#"
STEP_KEY = "ProfilerStep*"
STEP_MARK = re.escape(STEP_KEY)
STEP_NUMBER = re.compile(rf"{STEP_PREFIX}(\d{{1,9}})$")

OPTIMIZER_LABEL = r"Optimizer\.\w+#"
OPTIMIZER_STEP = r"Optimizer\.step#"
# torch's optimizers that take fused=True.
FUSIBLE_STEP = rf"{OPTIMIZER_STEP}(?:Adam|AdamW|Adagrad|SGD)\.step$"
LOADER_LABEL = r"enumerate\(Data"
DATA_LOADER_PREFIX = r"enumerate\(DataLoader\)#_"
LOADER_WITHOUT_WORKERS = f"{DATA_LOADER_PREFIX}SingleProcess"
DDP_REDUCER = r"torch\.distributed\.ddp\.reducer::"
CHECKPOINT_FRAME = r".*torch[/\\]utils[/\\]checkpoint\.py\(\d+\): "
# Older writers file these under ops. Newer ones call them annotations.
TORCH_LABEL = rf"{STEP_PREFIX}|{OPTIMIZER_LABEL}|{LOADER_LABEL}|DistributedDataParallel\.|## .* ##$"
# These classes hold a model without being part of it.
MODULE_WRAPPERS = ("DistributedDataParallel", "DataParallel", "OptimizedModule", "CheckpointWrapper")

PHASE_MARKS = {
    Phase.DATA: rf"{LOADER_LABEL}|.*torch[/\\]utils[/\\]data[/\\]dataloader\.py\(\d+\): __(?:next|iter)__",
    Phase.OPTIMIZER: (
        rf"{OPTIMIZER_LABEL}|.*torch[/\\]optim[/\\]optimizer\.py\(\d+\): (?:wrapper|zero_grad)"
        r"|_script_local_optimizer_step$|.*torch[/\\]distributed[/\\]optim[/\\]optimizer\.py\(\d+\): step$"
    ),
    Phase.BACKWARD: (
        rf"{DDP_REDUCER}|<built-in method run_backward|torch::distributed::autograd::backward$"
        r"|.*torch[/\\](?:_tensor|autograd[/\\]__init__)\.py\(\d+\): (?:backward|grad)$"
    ),
    Phase.COMPILE: COMPILING,
}
