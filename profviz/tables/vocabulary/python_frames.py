"""What the name of a Python frame says: where its code is, and whose it is."""

import re
import sys
from typing import NamedTuple

MODULE_PREFIX = "nn.Module: "

_FRAME = re.compile(r"(?P<path>.+)\((?P<line>-?\d+)\): (?P<function>.*)", re.DOTALL)

# torch strips `sys.path` from file names, so an installed package shows only by its first folder.
_PACKAGES = frozenset(
    """
    IPython PIL _pytest absl accelerate aiohttp anywidget apex click comm cv2 datasets dateutil debugpy
    decorator deepspeed diffusers einops execnet fairscale filelock fire flash_attn fsspec functorch google
    httpx huggingface_hub hydra ignite ipykernel ipykernel_launcher ipywidgets jinja2 jupyter_client
    jupyter_core lightning lightning_fabric lightning_utilities matplotlib msgspec nest_asyncio networkx
    numpy omegaconf optree packaging pandas peft plotly pluggy profviz psutil pyarrow pytest
    pytorch_lightning ray requests safetensors scipy six sklearn sympy tensorboard timm tokenizers torch
    torch_npu torch_xla torchaudio torchgen torchmetrics torchrec torchvision tornado tqdm traitlets
    transformers triton trl typer typing_extensions urllib3 wandb xdist yaml zmq
    """.split()  # noqa: SIM905
)
# Scripts are more often called this than the standard modules of the same name are profiled.
_LIBRARIES = _PACKAGES | (sys.stdlib_module_names - {"profile", "trace", "code"})
_INSTALLED = re.compile(r"(?:site|dist)-packages/|/lib/python\d|torchinductor_|/torch/(?:nn|autograd|_)")
_OWN = re.compile(r"(?:^|/)profviz/(?:(?:api|capture)/\w+|magics)\.py$")


class Frame(NamedTuple):
    path: str
    line: int
    function: str


def parse_frame(name: str) -> Frame | None:
    """The parts of `model.py(12): forward`; None for built-ins and module frames."""
    match = _FRAME.fullmatch(name)
    if match is None:
        return None
    return Frame(match["path"].replace("\\", "/"), int(match["line"]), match["function"])


def at_line(frame: str, line: int) -> str:
    """The frame's name with the line of a call, where that is known, in place of its first line."""
    match = _FRAME.fullmatch(frame)
    return f"{match['path']}({line}): {match['function']}" if match and line >= 0 else frame


def is_module_frame(name: str) -> bool:
    return name.startswith(MODULE_PREFIX)


def is_own_frame(name: str) -> bool:
    """Whether the frame is of profviz's recorder."""
    frame = parse_frame(name) if "profviz" in name else None
    return frame is not None and _OWN.search(frame.path) is not None


def is_user_frame(name: str) -> bool:
    """Whether the frame is outside Python, torch and the well-known libraries around them."""
    frame = parse_frame(name)
    if frame is None or _INSTALLED.search(frame.path):
        return False
    if frame.path.startswith("<"):
        return frame.path.startswith(("<ipython-input", "<stdin>", "<python-input"))
    return frame.path.partition("/")[0].removesuffix(".py") not in _LIBRARIES
