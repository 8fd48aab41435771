"""Patterns for the keys of marks, of calls into a device's runtime, and of threads that wait."""

STEP_MARK = r"ProfilerStep\*"
OPTIMIZER_STEP = r"Optimizer\.step#"
COMPILED_GRAPH = r"CompiledFunction(?:Backward)?$|Torch-Compiled Region|## Call CompiledFxGraph"

BLOCKING_CALL = r"\w+Synchronize|synchronizeStream|(?:cuda|cu|hip)Memcpy(?!\w*Async)|z\w+Wait$"
DEVICE_SYNC = r"(?:cuda|hip)DeviceSynchronize|cuCtxSynchronize"
GRAPH_LAUNCH = r"(?:cuda|cu|hip)GraphLaunch"
ALLOCATOR_CALL = r"\w+(?:Malloc|Alloc|Free)"
STREAM_WAIT_CALL = r"\w+StreamWait"
# The driver stages pageable memory inside the call, even inside one that is called asynchronous.
PAGEABLE_COPY = r".*Pageable"
# MTIA and Ascend record how long a stream waited. CUDA's record lasts only as long as the call.
TIMED_STREAM_WAIT = r"event_wait$|(?:EVENT|NOTIFY)_WAIT"

# CUPTI's `overhead` records. Those of loading or compiling a kernel are the program's cost, and so not here.
# Kineto writes "Unrecognized" for kinds that it has no name for. In public traces a flush follows each.
QUEUE_FULL = r"Command Buffer Full$"
PROFILER_STALL = r"(?:Activity Buffer Request|Buffer Flush|Instrumentation|Resource|Unrecognized)$"

# torch's labels around a collective. gloo's lasts as long as the collective does, on a thread of its own.
DEVICE_COLLECTIVE_LABEL = r"(?:[nrxh]ccl|ucc):"
HOST_COLLECTIVE = r"(?:gloo|mpi):(?!:)"

SLEEP = r"<built-in function sleep>"
# A thread that was already asleep when the recording began shows only its Python frames, not the built-in.
WAITS_FOR_THREAD = (
    r"<built-in (?:method|function) (?:acquire|wait|_wait_all|wait_all|join|select|poll|accept|recv|recv_into"
    r"|run_backward|backward|barrier|synchronize|to_here|get of (?:_queue\.)?SimpleQueue)\b"
    r"|.*\b(?:threading|queue|selectors|socket|connection|thread)\.py\(\d+\): "
    r"(?:wait|_wait_for_tstate_lock|join|get|select|accept|_?recv|_?poll|_worker)$"
    r"|.*torch[/\\](?:_tensor|autograd[/\\]\w+)\.py\(\d+\): (?:backward|grad|_engine_run_backward)$"
)
