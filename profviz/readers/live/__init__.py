"""A profiler's results in memory, and what `pv.record` adds to them."""
