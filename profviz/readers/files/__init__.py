"""Find a trace's files and get at their bytes, within limits."""
