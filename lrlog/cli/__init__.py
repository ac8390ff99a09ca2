"""The `lrlog` command."""
