"""Learn why a PyTorch run is slow: profiler traces as pandas frames and JupyterLab widgets."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profviz.api.public import *  # noqa: F403
else:
    # The public names load on first use, so that `profviz --help` does not wait for pandas.

    def _load_public_names() -> None:
        import profviz.api.public as public

        names = {name: value for name, value in vars(public).items() if not name.startswith("_")}
        globals().update(names, __all__=sorted(names))

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            _load_public_names()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load_public_names()
        return [name for name in globals() if name.startswith("__")] + globals()["__all__"]


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext profviz`, which installs the `%%profviz` cell magic."""
    from profviz.magics import register

    register(shell)
