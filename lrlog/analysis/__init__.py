"""The model of a run, and the calculations on its curves. Nothing here reads or writes a file.

- `curves`, `runs` and `settings` hold what a log contains.
- `bounds` and `comparing` find where two curves differ, for `lrlog diff`.
- `explaining` says what a curve does. It takes the name of the shape from `stairs` or `fitting`,
  and the words from `describing`.
- `evidence`, `causes` and `findings` serve the checks.
"""
