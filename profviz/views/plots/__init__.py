"""Summary charts in plotly, in the explorer's colours."""
