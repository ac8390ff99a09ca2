"""Runs the command line as `python -m lrlog`."""

from lrlog.cli.main import main

main()
