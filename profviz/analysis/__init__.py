"""Tables in, frames out. Nothing here draws, prints or touches a file."""
