"""Writes and reads TensorBoard's event files, without importing TensorFlow.

A `sink` gives its points to a `stream`, which names them (`keys`), encodes them (`events`) and
passes them to an output. The output is either lrlog's own event file (`file_output`) or the
script's writer (`writer_output`). `reading` gets the points back.

TensorBoard has two readers, and much of this package exists to suit both. Each takes the files
of a folder in the order of their names, and stops reading a file at a torn record.

- The default server follows several growing files. When the step of a tag goes back, it drops
  that tag's points from the new step on, so two sources that share a tag hide each other.
- The Python reader serves where the default one is not available. Once it has gone on to a later
  file, it never returns to an earlier one, so only one file in a folder may grow at a time.
"""
