"""W&B runs, written and read."""
