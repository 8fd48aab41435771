"""What keeps a recording from harming the run, and from being lost."""
