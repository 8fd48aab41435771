"""Each step keeps memory that no later step frees."""

from collections.abc import Iterator

from profviz.findings.memory.finding import Blocks, MemoryFinding, placed
from profviz.queries.memory.blocks import DeviceMemory
from profviz.queries.memory.leaks import Leak, find_leak
from profviz.queries.memory.replay import capacity_bytes
from profviz.queries.memory.wording import device_words
from profviz.tables.model import Tables
from profviz.tables.units import counted, format_bytes

# A list of losses grows too, by bytes. A leak matters from a megabyte a step, or this share of the peak.
_LEAST_BYTES, _ALWAYS_BYTES, _LEAST_SHARE = 10_000, 1_000_000, 0.001


def notable_leak(tables: Tables, memory: DeviceMemory) -> Leak | None:
    least_bytes = min(_ALWAYS_BYTES, max(_LEAST_BYTES, _LEAST_SHARE * memory.peak_bytes))
    return leak if (leak := find_leak(tables, memory)) and leak.step_bytes >= least_bytes else None


def find(tables: Tables, memory: DeviceMemory) -> Iterator[MemoryFinding]:
    if (leak := notable_leak(tables, memory)) is None:
        return
    kept_bytes = int(memory["bytes"][leak.blocks].sum())
    figures = {"step_bytes": leak.step_bytes, "steps": leak.steps}
    if (capacity := capacity_bytes(tables, memory)) and capacity > memory.peak_bytes:
        figures["steps_left"] = (capacity - memory.peak_bytes) // leak.step_bytes
    problem, remedy = _words(tables, memory, leak, int(figures.get("steps_left", 0)))
    blocks = Blocks(memory, leak.blocks)
    yield MemoryFinding(
        "memory_leak",
        problem,
        remedy,
        kept_bytes,
        figures,
        blocks,
        kept_bytes - round(kept_bytes / leak.steps),
    )


def _words(tables: Tables, memory: DeviceMemory, leak: Leak, steps_left: int) -> tuple[str, str]:
    where = placed(tables, memory.places[memory["place"][leak.example]])
    device, rate = device_words(memory.device), format_bytes(leak.step_bytes)
    problem = f"Memory on {device} grows by {rate} a step, over {leak.steps} steps."
    if steps_left:
        problem += (
            f" At that rate it runs out after about {counted(int(float(f'{steps_left:.2g}')), 'more step')}."
        )
    if leak.is_graph:
        return (
            f"{problem} Each step's autograd graph is kept, with the tensors that it saved. "
            f"The last of those is made by {where}.",
            "Detach what you keep of that result, as in total += loss.detach(), and drop any "
            "retain_graph=True. If no backward follows, run that part under torch.no_grad().",
        )
    return (
        f"{problem} Most of what is kept is made by {where}.",
        "Find the list, dict or attribute that keeps it. Keep only what you need of it, such as .item() of a "
        "mean. If it is a cache that has yet to fill, check that its limit fits.",
    )
