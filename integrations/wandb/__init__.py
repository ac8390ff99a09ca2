"""Writes to Weights & Biases (W&B) runs, and reads them back.

`sink` is the entry for writing. It takes a run from `runs`, and writes through `rows`, which uses
`series` and `charts`. `ending` acts when the run ends.

`reading` is the entry for reading. It gets a run's records from `storage`, and `history` turns them
into points, with `steps` for the series of other tools.

`layout` names the keys that both sides agree on.
"""
