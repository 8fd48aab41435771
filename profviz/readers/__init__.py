"""Each source of traces, read into tables. `analysis.derive` completes them."""
