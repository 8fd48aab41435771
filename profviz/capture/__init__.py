"""Recording. The only package that imports torch."""
