"""`%%profviz`, which `%load_ext profviz` installs."""

import ast
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.core.magic_arguments import MagicArgumentParser
from IPython.display import display

from profviz.api.recording import Recording, record


def _parser() -> Any:
    parser = MagicArgumentParser(prog="%%profviz", description="Record the cell, and show the explorer.")
    add = parser.add_argument
    add("model", nargs="*", help="An expression for a module, or for a dict of named modules.")
    add("-o", "--output", metavar="NAME", help="Store the trace in this variable.")
    add("-r", "--run", metavar="NAME", help="Store the recording here first, for NAME.step().")
    add("-q", "--quiet", action="store_true", help="Don't show the explorer.")
    add("--steps", type=int, help="Stop after this many steps.")
    add("--warmup", type=int, default=0, help="Leave out this many steps first.")
    add("--no-stacks", dest="stacks", action="store_false", help="Record no Python frames.")
    add("--no-shapes", dest="shapes", action="store_false", help="Record no input shapes.")
    add("--no-all-threads", dest="all_threads", action="store_false", help="Record this thread only.")
    add("--memory", action="store_true", help="Record allocations.")
    add("--sync", action="store_true", help="Make each op wait for an MPS GPU.")
    add("--workers", default="", metavar="A,B", help="RPC workers to record too.")
    add("--user-code", action="append", metavar="NAME", help="Count this package or folder as yours.")
    return parser


def register(shell: Any) -> None:
    parser = _parser()

    def profviz(line: str, cell: str) -> None:
        options = vars(parser.parse_argstring(line))
        output, run_name, quiet = (options.pop(name) for name in ("output", "run", "quiet"))
        code = _compiled(shell, cell)
        for name in filter(None, (output, run_name)):
            if not name.isidentifier() or keyword.iskeyword(name):
                raise UsageError(f"{name!r} can't be the name of a variable.")
        if (options["steps"] or options["warmup"]) and not run_name:
            raise UsageError("--steps and --warmup count calls of run.step(). Add --run run, and call it.")
        run = _recording(shell, options)
        if run_name:
            shell.user_ns[run_name] = run
        try:
            with run:
                exec(code, shell.user_global_ns, shell.user_ns)
        finally:
            if output and run._trace is not None:
                shell.user_ns[output] = run._trace
        trace = run.trace
        if not quiet:
            display(trace)

    profviz.__doc__ = parser.format_help()
    # IPython would expand the braces of `{"net": net}`.
    shell.register_magic_function(no_var_expand(profviz), "cell")


def _compiled(shell: Any, cell: str) -> Any:
    """The cell's code, under a file name that tracebacks can show and `source` counts as the user's."""
    # The magic's own line is the cell's first, so that the numbers are those of the editor.
    source = "# %%profviz\n" + "\n" * (len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.displayhook.prompt_count)
    return shell.compile(shell.transform_ast(ast.parse(source, name)), name, "exec")


def _recording(shell: Any, options: dict[str, Any]) -> Recording:
    expression = " ".join(options.pop("model"))
    workers = [name for name in options.pop("workers").split(",") if name]
    try:
        return record(shell.ev(expression) if expression else None, workers=workers, **options)
    except (NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
