"""Scheduler diagnosis: observes an adapter, and gathers evidence for the checks."""
