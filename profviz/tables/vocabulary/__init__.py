"""What torch, the vendors and their libraries call things."""
