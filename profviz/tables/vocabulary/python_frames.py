"""Parse the names of Python frames, and guess whether they are user code or library code."""

import re
import sys
from typing import NamedTuple

MODULE_PREFIX = "nn.Module: "
TOP_LEVEL = "<module>"

_FRAME = re.compile(r"(?P<path>.+)\((?P<line>-?\d+)\): (?P<function>.*)", re.DOTALL)

# torch strips `sys.path` prefixes from file names, `site-packages/` included. So an installed package can be
# recognized only by its first folder, as in `numpy/...`.
_PACKAGES = frozenset(
    """
    IPython PIL _pytest absl accelerate aiohttp anywidget apex bitsandbytes click comm cv2 datasets dateutil
    debugpy deepspeed diffusers einops execnet fairscale filelock fire flash_attn fsspec functorch google
    httpx huggingface_hub hydra ignite ipykernel ipywidgets jinja2 jupyter_client jupyter_core kernels
    lightning lightning_fabric lightning_utilities matplotlib msgspec networkx numpy omegaconf optree
    packaging pandas peft plotly pluggy profviz psutil pyarrow pytest pytorch_lightning ray requests
    safetensors scipy sklearn sympy tensorboard timm tokenizers torch torch_npu torch_xla torchao torchaudio
    torchgen torchmetrics torchrec torchvision tornado tqdm traitlets transformers triton trl typer urllib3
    wandb xdist xformers yaml zmq
    """.split()  # noqa: SIM905
)
_ONE_FILE_PACKAGES = {"decorator", "ipykernel_launcher", "nest_asyncio", "six", "typing_extensions"}
# A file called `profile.py`, `trace.py` or `code.py` is more likely the user's than the standard library's.
_STANDARD = sys.stdlib_module_names - {"profile", "trace", "code"}
GENERATED_OR_INSTALLED = r"(?:site|dist)-packages/|torchinductor_|/transformers_modules/|/\.cache/"
_LIBRARY_PATH = re.compile(rf"{GENERATED_OR_INSTALLED}|/lib/python\d|/torch/(?:nn|autograd|_)")
_TYPED_IN = ("<ipython-input", "<stdin>", "<python-input", "<timed exec>")
_CELL_FRAME = re.compile(r"Cell \d+\(")
_OWN = re.compile(r"(?:^|/)profviz/(?:(?:api|capture|integrations|cli/running)/[\w/]+|magics)\.py$")


class Frame(NamedTuple):
    path: str
    line: int
    function: str


def parse_frame(name: str) -> Frame | None:
    """The parts of `model.py(12): forward`; None for built-ins and module frames."""
    match = _FRAME.fullmatch(name)
    if match is None:
        return None
    # Colab's IPython gives a cell's top level another name.
    function = TOP_LEVEL if match["function"].startswith("<cell line: ") else match["function"]
    return Frame(match["path"].replace("\\", "/"), int(match["line"]), function)


def frame_pattern(file: str, functions: str) -> str:
    """A regex for the frames of `functions`. `file` is the end of a path without `.py`, or empty for any."""
    path = f"(?:.*/)?{file}\\.py".replace("/", r"[/\\]") if file else ".*"
    return rf"(?:{path})\(\d+\): (?:{functions})$"


def cell_path(number: str) -> str:
    """The path that `pv.record` stores in place of a notebook cell's temporary file, such as `Cell 3`."""
    return f"Cell {number}"


def is_cell_frame(name: str) -> bool:
    return _CELL_FRAME.match(name) is not None


def is_module_frame(name: str) -> bool:
    return name.startswith(MODULE_PREFIX)


def is_own_frame(name: str) -> bool:
    """Whether the frame belongs to profviz's own recording code."""
    frame = parse_frame(name) if "profviz" in name else None
    return frame is not None and _OWN.search(frame.path) is not None


def looks_like_user_code(path: str) -> bool:
    """Guess that a file is user code if it is not in the standard library, torch or a well-known package."""
    if path.startswith("<"):
        return path.startswith(_TYPED_IN)
    first, is_folder, _ = path.partition("/")
    # A folder `datasets/…` belongs to the library, but a single file `datasets.py` can only be the user's.
    libraries = _PACKAGES if is_folder else _ONE_FILE_PACKAGES
    first = first.removesuffix(".py")
    return not (_LIBRARY_PATH.search(path) or first in libraries or first in _STANDARD)
