"""`record`: profile a block of code."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from profviz.api.checks import whole_number
from profviz.api.trace import Trace
from profviz.tables.errors import TraceError, TraceWarning
from profviz.tables.naming.user_code import UserCode, user_code_entries
from profviz.tables.notes import FAULTS

if TYPE_CHECKING:
    from profviz.capture.group import Group
    from profviz.capture.session import Options


def record(
    model: Any = None,
    *,
    steps: int | None = None,
    warmup: int = 0,
    stacks: bool = True,
    shapes: bool = True,
    memory: bool = False,
    all_threads: bool = True,
    workers: Sequence[str] = (),
    sync: bool = False,
    user_code: UserCode = None,
) -> "Recording":
    """Record a `with` block, on every thread and on the devices that it uses.

    `model` is a module or a dict of named modules, and gives `module` its attribute paths. The first
    `warmup` steps are not recorded, and after `steps` more the recording stops by itself. `stacks`
    records Python frames, `shapes` input shapes, and `memory` allocations, which torch can do for the
    calling thread only. `workers` names RPC workers to record too. `sync` makes each op wait for an
    MPS GPU, so that its time includes the GPU's work. `user_code` names installed packages, folders or files
    that count as your own code. With `stacks`, the trace keeps the text of your functions and cells that ran.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    >>> with pv.record(model) as run:
    ...     for _ in range(3):
    ...         model(torch.ones(4)).sum().backward()
    ...         run.step()
    >>> run.trace.modules()["calls"].head(3).to_dict()
    {'model': 3, 'model.0': 3, 'model.1': 3}
    """
    steps = None if steps is None else whole_number("steps", steps, least=1)
    warmup = whole_number("warmup", warmup, least=0)
    try:
        from profviz.capture.group import Group
        from profviz.capture.modules import named_roots
        from profviz.capture.session import Options
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError("pv.record needs torch: pip install torch", name="torch") from None
    named_roots(model)
    flags = {"stacks": stacks, "shapes": shapes, "memory": memory, "all_threads": all_threads, "sync": sync}
    entries = user_code_entries(user_code)
    options = Options(steps, warmup, user_code=entries, **{name: bool(on) for name, on in flags.items()})
    # The group is started once the warm-up is over.
    group = Group(replace(options, warmup=0), model, [workers] if isinstance(workers, str) else workers)
    return Recording(group, options)


class Recording:
    """One use of `pv.record`. `step` and `stop` may be called from any thread.

    >>> import torch
    >>> with pv.record(warmup=1, steps=2) as run:
    ...     for _ in range(5):
    ...         _ = torch.ones(4).sum()
    ...         run.step()
    >>> run
    <Recording: stopped after 2 steps>
    """

    def __init__(self, group: "Group", options: "Options") -> None:
        self._group: Group | None = group
        self._options = options
        self._state = "not started"
        self._step_calls = 0
        self._stop_is_due = False
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._trace: Trace | None = None
        self._failure: BaseException | None = None
        self._untold: list[str] = []
        self._profiler: object = None

    def __enter__(self) -> Self:
        from profviz.capture.profiler import refuse_if_profiling

        if self._state != "not started":
            raise RuntimeError("A recording can be entered once. Call pv.record again for another.")
        if self._options.warmup:
            refuse_if_profiling()
            self._state = "warming up"
        else:
            self._start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            self._stop()
        except Exception:
            # The block's own exception matters more. `trace` reports ours.
            if error_type is None:
                raise
        if self._state == "stopping":
            self._stopped.wait()
        if error_type is None:
            self._tell(stacklevel=3)

    def step(self) -> None:
        """End a step. N calls give N steps, and later work has step -1. Does nothing after the stop.

        >>> with pv.record() as run:
        ...     run.step()
        ...     run.step()
        >>> run.trace.steps().index.tolist()
        [0, 1]
        """
        with self._lock:
            if self._state == "not started":
                raise RuntimeError("The recording has not started. Use it as `with pv.record() as run:`.")
            if self._state == "warming up":
                self._step_calls += 1
                if self._step_calls == self._options.warmup:
                    self._start()
            elif self._state == "recording" and self._group and not self._stop_is_due:
                self._step_calls += 1
                self._group.step()
                self._stop_is_due = self._steps == self._options.steps
        if self._stop_is_due:
            self._stop()

    def stop(self) -> None:
        """Stop before the block ends. Calling it again does nothing.

        >>> import torch
        >>> with pv.record() as run:
        ...     _ = torch.ones(4)
        ...     run.stop()
        ...     _ = torch.zeros(4)
        >>> "aten::zeros" in run.trace.ops().index
        False
        """
        self._stop()

    @property
    def trace(self) -> Trace:
        """The result, once the recording has stopped; after an exception, what ran until then.

        >>> with pv.record() as run:
        ...     run.step()
        >>> type(run.trace).__name__
        'Trace'
        """
        if self._stop_is_due:
            self._stop()
        if self._state == "stopping":
            self._stopped.wait()
        if self._trace is not None:
            self._tell(stacklevel=3)
            return self._trace
        if self._failure is not None:
            raise TraceError(f"The recording has no trace: {self._failure}") from self._failure
        if self._stop_is_due:
            raise RuntimeError(
                "The recording covers one thread, and its trace is ready when that thread next calls "
                "run.step() or run.stop(), or leaves the `with` block."
            )
        raise RuntimeError(
            f"The recording is {self._state}. Its trace is ready after the `with` block, or after run.stop()."
        )

    def __repr__(self) -> str:
        steps = f" after {self._steps} step{'' if self._steps == 1 else 's'}" if self._steps else ""
        return f"<Recording: {self._state}{steps}>"

    @property
    def _steps(self) -> int:
        return max(self._step_calls - self._options.warmup, 0)

    def _start(self) -> None:
        assert self._group is not None
        self._group.start()
        self._state = "recording"

    def _stop(self) -> None:
        """Never waits for a stop on another thread, which may itself be waiting for this callback."""
        from profviz.capture.session import Session

        with self._lock:
            if self._state == "warming up":
                self._failure = TraceError(
                    f"it ended after {self._step_calls} of its {self._options.warmup} warm-up steps. "
                    "Call run.step() at the end of each step."
                )
                self._state, self._group = "stopped", None
            if self._state != "recording" or self._group is None:
                return
            self._stop_is_due = True
            if (session := Session.running) and session.defer_stop():
                return
            # Freeing torch's raw events takes a sixth as long as reading them, so it waits until we go.
            self._profiler = session and session.profiler
            # Dropping the group lets go of the model.
            self._state, group, self._group = "stopping", self._group, None
        try:
            tables = group.stop()
            self._trace = Trace(tables)
            self._untold = [message for kind, message in FAULTS.items() if tables.notes[kind]]
        except BaseException as error:
            self._failure = error
            raise
        finally:
            self._state = "stopped"
            self._stopped.set()

    def _tell(self, stacklevel: int) -> None:
        """Warn once, in the user's own flow: a stop may happen in a callback, or during an exception."""
        untold, self._untold = self._untold, []
        if untold:
            warnings.warn(f"{' '.join(untold)} See trace.notes.", TraceWarning, stacklevel=stacklevel)
