"""Writes points to MLflow runs, and reads them back.

`sink` and `reading` are the entry points. The sink finds its run with `script_runs`, and fills it
through `writing`, which has a helper each for `keys`, `run_tags` and `batches`. `layout` says how
a run stores lrlog's data. All calls to MLflow go through `store`, or `server` for a tracking
server, and `services` says what each kind of tracking URI allows.
"""
