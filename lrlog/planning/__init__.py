"""Fits `schedule=` to a run, and describes what is known of a run ahead of its updates."""
