"""The Chrome format, in which Kineto and many other tools write traces."""
