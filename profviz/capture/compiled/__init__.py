"""Recording under torch.compile."""
