"""Recording RPC calls, callbacks and other workers."""
