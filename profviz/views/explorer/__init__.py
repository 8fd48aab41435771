"""The tables that the browser gets. Each is worked out once; web/data/ does all that follows a click."""
