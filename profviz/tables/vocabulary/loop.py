"""Name patterns of the labels and Python frames in a training loop, for `Tables.named`."""

import re

from profviz.tables.schema import Phase
from profviz.tables.vocabulary.compiler import COMPILING
from profviz.tables.vocabulary.lightning import ACTION
from profviz.tables.vocabulary.python_frames import frame_pattern

STEP_PREFIX = "ProfilerStep#"
STEP_KEY = "ProfilerStep*"
STEP_MARK = re.escape(STEP_KEY)
STEP_NUMBER = re.compile(rf"{STEP_PREFIX}(\d{{1,9}})$")

OPTIMIZER_LABEL = r"Optimizer\.\w+#"
OPTIMIZER_STEP, ZERO_GRAD = r"Optimizer\.step#", r"Optimizer\.zero_grad#"
# These optimizers raise an error for a sparse gradient.
DENSE_ONLY_STEP = rf"{OPTIMIZER_STEP}AdamW?\.step$"
# Without stacks, only the norms of a list of tensors show that gradients are clipped.
GRADIENT_CLIPPING = r".*: clip_grad_(?:norm|value)_$|aten::_foreach_norm$"
HISTORY_STEP = rf"{OPTIMIZER_STEP}LBFGS\.step$"
# These optimizers accept fused=True.
FUSIBLE_STEP = rf"{OPTIMIZER_STEP}(?:Adam|AdamW|Adagrad|SGD)\.step$"
# User code that an optimizer calls: a closure, or under Lightning the training step and its hooks.
CLOSURE = rf"{frame_pattern('', 'closure|_wrap_closure')}|{ACTION}(?:\[Callback\]|.*\.training_step$)"
LOADER_LABEL = r"enumerate\(Data"
DATA_LOADER_PREFIX = r"enumerate\(DataLoader\)#_"
LOADER_WITHOUT_WORKERS = f"{DATA_LOADER_PREFIX}SingleProcess"
LOADER_WITH_WORKERS = f"{DATA_LOADER_PREFIX}MultiProcessing"
# The names that `pv.record` gives to a DataLoader worker's process and to its span for each batch.
LOADER_PROCESS, LOADER_BATCH = "DataLoader worker", "DataLoader batch"
LOGGING = "|".join(
    [
        r"(?i:(?:## )?(?:log|logging|log[ _]metrics)(?: ##)?$)",
        frame_pattern("logging/__init__", "debug|info|warning|error|log"),
        frame_pattern(r"(?:wandb|mlflow|tensorboardX?|tqdm)/.*", r"\w+"),
        frame_pattern("transformers/trainer", "log|_maybe_log_save_evaluate"),
        frame_pattern("(?:pytorch_lightning|lightning/pytorch)/core/module", "log|log_dict"),
        frame_pattern("logger_connector/logger_connector", "log_metrics"),
    ]
)
DDP_REDUCER = r"torch\.distributed\.ddp\.reducer::"
CHECKPOINT_FRAME = r".*torch[/\\]utils[/\\]checkpoint\.py\(\d+\): "
# Older torch versions record these labels as ops, and newer ones as annotations.
TORCH_LABEL = rf"{STEP_PREFIX}|{OPTIMIZER_LABEL}|{LOADER_LABEL}|DistributedDataParallel\.|## .* ##$"
# These classes wrap a model without being part of it.
MODULE_WRAPPERS = ("DistributedDataParallel", "DataParallel", "OptimizedModule", "CheckpointWrapper")

PHASE_MARKS = {
    Phase.DATA: (
        rf"{LOADER_LABEL}|{LOADER_BATCH}$"
        r"|.*torch[/\\]utils[/\\]data[/\\]dataloader\.py\(\d+\): __(?:next|iter)__"
    ),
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
