"""The many ways in which the name of a collective is written."""

POINT_TO_POINT = ("send", "recv")
# Some ranks leave these before others have come. Nobody can leave any other collective that early.
ROOTED = ("broadcast", "reduce", "gather", "scatter")
# A name that holds another comes before it.
_NAMES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "send_recv", "barrier")
# The serving engines' own kernels for an all-reduce, and the two exchanges of an expert layer.
_OTHER_SPELLINGS = dict.fromkeys(("crossdevicereduce", "quickreduce"), "all_reduce") | {
    "dispatch": "all_to_all",
    "combine": "all_to_all",
}
_NAMES_BY_LETTERS = {name.replace("_", ""): name for name in _NAMES} | _OTHER_SPELLINGS
_NAMES_BY_LETTERS |= {name: name for name in (*ROOTED, *POINT_TO_POINT)}


def known_name(text: str) -> str | None:
    """One spelling for `allreduce`, `all_reduce` and `ncclKernel_AllReduce_RING_LL_Sum_float`."""
    letters = text.lower().replace("_", "")
    return next((name for spelling, name in _NAMES_BY_LETTERS.items() if spelling in letters), None)
