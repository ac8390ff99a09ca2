"""The command `lrlog check`, which prints the findings in a stored run."""

import json
from collections.abc import Sequence

import click

from lrlog.analysis.findings import Finding
from lrlog.checks import check_run, unchecked
from lrlog.cli import sources
from lrlog.common.messages import PREFIX, printable

_WHY_UNCHECKED = {
    "total_steps": "The log does not have the run's full length. Give it with --total-steps.",
    "evidence": "The log says nothing about a scheduler. Train under `lrlog run` to record that.",
}


def check(
    name: str | None, tags: Sequence[str], total_steps: int | None, as_json: bool
) -> list[Finding]:
    """Print a run's findings and return them, and say on standard error what was not checked.

    Args:
        name: The run's path or address, or None for the latest journal.
        tags: The series to check, or none for all.
        total_steps: The run's full length, where its log does not have it.
        as_json: Whether to print a JSON list in place of sentences.
    """
    run = sources.load_run(name or sources.latest_journal(), tags)
    findings = check_run(run, total_steps)
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=2))
    elif findings:
        click.echo("\n".join(printable(str(finding)) for finding in findings))
    else:
        click.echo(f"There are no findings in {len(run)} points of {len(run.curves)} series.")

    for need, codes in unchecked(run, total_steps).items():
        why = _WHY_UNCHECKED[need]
        if need == "total_steps" and total_steps:
            why = f"--total-steps counts updates, but this log counts {run.unit}s."
        _say(f"These were not checked: {', '.join(codes)}. {why}")
    for prefix, evidence in run.latest_settings.evidence.items():
        # A scheduler that was found was still checked at each update, if not ahead of time.
        if evidence.not_checked and not evidence.scheduler:
            _say(f"The scheduler of {prefix} was not checked, because {evidence.not_checked}.")
    return findings


def _say(message: str) -> None:
    click.echo(PREFIX + printable(message), err=True)
