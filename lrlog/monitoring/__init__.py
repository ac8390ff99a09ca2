"""Checks a run while it trains: its curve so far, and the curve that lies ahead."""
