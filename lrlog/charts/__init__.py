"""Draws lines as text for a terminal, or as a picture.

This package knows nothing of schedules or runs, so that both can use it.
"""
