"""Finds the run that a path, address or object names, among all the readers and trackers."""
