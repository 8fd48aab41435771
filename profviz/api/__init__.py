"""The public classes and functions: thin, documented, without arithmetic."""
