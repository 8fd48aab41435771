"""From the records of any reader to tables."""
