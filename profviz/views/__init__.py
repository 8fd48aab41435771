"""Frames to pictures and sentences: widgets, plotly figures, summaries."""
