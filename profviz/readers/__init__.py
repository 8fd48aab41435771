"""Each source of traces, read into tables. `analysis.linking` and `analysis.derive` complete them."""
