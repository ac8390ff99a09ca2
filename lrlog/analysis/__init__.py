"""The model of a run, and the calculations on its curves. Nothing here reads or writes a file.

- `curves`, `runs` and `settings` hold what a log contains.
- `bounds` and `comparing` find where two curves differ, for `lrlog diff`.
- `explaining` says what a curve does. It finds the shape with `stairs` or with `fitting`, which
  builds on `shapes`, `guessing` and `least_squares`. The words come from `describing`, or from
  `course` if no shape fits, and both of those build on `wording`.
- `evidence`, `causes` and `findings` serve the checks.
"""
