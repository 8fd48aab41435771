"""What profviz raises and warns about its input."""


class TraceError(ValueError):
    """The input can't be used. The message names it, the cause and what to do.

    >>> pv.load("notes.txt")  # doctest: +SKIP
    TraceError: notes.txt is not a trace: ...
    """


class TraceWarning(UserWarning):
    """The input needed repair or has gaps. `trace.notes` has the details.

    >>> warnings.simplefilter("ignore", pv.TraceWarning)  # doctest: +SKIP
    """
