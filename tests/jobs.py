"""A small simulated NCCL job, whose true waits are known. Times are microseconds."""

from tests.builders import chrome, launched, span

EPOCH, STEP, TRANSFER = 1_700_000_000_000_000, 10_000, 300
KERNEL = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)"


def all_reduce(arrives, ends, number, name="all_reduce", **args):
    """The host's call, shortly before its kernel runs."""
    kernel = KERNEL if name == "all_reduce" else f"ncclDevKernel_{name.title()}"
    shapes = {"Input Dims": [[1000]], "Input type": ["float"]}
    return [
        span(f"nccl:{name}", arrives - 20, 10, "user_annotation", args=shapes),
        *launched(kernel, at=arrives - 15, runs=(arrives, ends - arrives), correlation=number, args=args),
    ]


def write_rank(folder, rank, events, *, name=None, clock=0, world_size=None, **meta):
    folder.mkdir(exist_ok=True)
    job = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world_size}}
    path = folder / (name or f"trace{rank}.json")
    path.write_bytes(chrome([one | {"ts": one["ts"] + EPOCH + clock} for one in events], **job | meta))
    return path


def rank_events(rank, *, late=2, delay=2000, steps=range(1, 4), marked=True, lost=()):
    """Each step: load, compute, reduce, compute, reduce. Rank `late` loads `delay` longer."""
    events = []
    for step in steps:
        start, own = step * STEP, delay * (rank == late)
        # No two steps are alike, as in a real job.
        compute = 3000 + 137 * (step * step % 7)
        first_ends = start + 200 + delay + compute + TRANSFER
        events += [span(f"ProfilerStep#{step}", start, STEP, "user_annotation")] * marked
        events += [span("decode_jpeg", start + 10, 100 + own), span("aten::mm", start + 150 + own, compute)]
        if (step, 0) not in lost:
            events += all_reduce(start + 200 + own + compute, first_ends, 2 * step)
        events.append(span("aten::add", first_ends, 900))
        events += all_reduce(first_ends + 1000, first_ends + 1000 + TRANSFER, 2 * step + 1)
    return events


def write_job(folder, ranks=3, clocks=None, **options):
    for rank in range(ranks):
        clock = clocks[rank] if clocks else 0
        write_rank(folder, rank, rank_events(rank, **options), clock=clock, world_size=ranks)
    return folder
