"""Turns runs and schedules into charts, for `lrlog.plot` and the commands `plot` and `preview`."""
