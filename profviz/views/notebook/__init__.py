"""What a notebook displays: widgets, still pictures and styled frames."""
