"""The training thread's side of a logger: the recorder, and the adapters that report to it."""
