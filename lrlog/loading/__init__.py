"""Finds and loads the runs that a path, an address or an object names.

`api` has the public functions, and `finding` the search that they and the commands share. That
search asks `locating` for the readers of a source, `pipes` for a copy of piped input, `units` for
what another tool's steps count, and `resumes` to join the runs that continue each other.
"""
