"""How profviz names things: keys, families, names for matching, and short labels."""
