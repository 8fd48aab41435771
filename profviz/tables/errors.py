"""The error and the warning for bad input."""


class TraceError(ValueError):
    """The input can't be used. The message names the input, and says what is wrong and what to do.

    >>> issubclass(pv.TraceError, ValueError)
    True
    """

    _for_command: str | None = None


def strict_error(problem: str, purpose: str = "go on") -> TraceError:
    """The error for a damaged trace under `strict=True`. It also carries a message worded for `--strict`."""
    error = TraceError(f"{problem} Load it without strict=True to {purpose}.")
    error._for_command = f"{problem} Run without --strict to {purpose}."
    return error


def command_message(error: Exception) -> str:
    return (error._for_command if isinstance(error, TraceError) else None) or str(error)


class TraceWarning(UserWarning):
    """The input needed repair or has gaps. `trace.notes` has the details.

    >>> warnings.simplefilter("ignore", pv.TraceWarning)  # doctest: +SKIP
    """


def describe_error(error: BaseException) -> str:
    """The error's message, or the name of its type if the message is empty, as a `MemoryError`'s is."""
    return str(error) or type(error).__name__
