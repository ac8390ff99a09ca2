"""Reads a log file into a `RunLog`.

`forms` has the table of the forms of file. lrlog's journal is read directly. The log of any other
tool passes through these stages, because no single line of it shows what its numbers mean:

1. The form of file (`table`, `json_rows`, `console` and others) turns the text into `rows`.
2. `columns` collects the rates and the counters of all the rows.
3. `series` finds the rows that belong together, and leaves out banners and summaries.
   `launches` recognises the banners that a resumed job repeats.
4. `axis` chooses the counter that is the step.
5. `attempts` finds the last run of each series.

`assembling` runs stages 3 to 5.
"""
