"""The commands and their options. Each loads its own module when it runs, so `--help` is quick."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from lrlog.common.credentials import redact
from lrlog.common.messages import PREFIX, logger, printable

_COUNT = click.IntRange(min=1, max=2**53)  # Past that, a float cannot hold every step.
_INTERRUPTED = 130  # The status with which shells report Ctrl-C.


def _picture_path(
    context: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg"):
        raise click.BadParameter("The file's name must end in .png or .svg.")
    return path


_out = click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_picture_path,
    help="Draw to this PNG or SVG file, not to the terminal.",
)
_log = click.option("--log", "log_scale", is_flag=True, help="Use a log scale for the rate.")
_steps_per_epoch = click.option(
    "--steps-per-epoch", type=_COUNT, help="Give the number of updates in an epoch."
)
_total_steps = click.option(
    "--total-steps",
    type=_COUNT,
    help="Give the run's full length in updates, if its log does not say.",
)
_initial_lr = click.option(
    "--initial-lr",
    type=click.FloatRange(min=0),
    help="Give the rate that holds before a recipe first sets it.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lrlog")
def lrlog() -> None:
    """Look at learning-rate schedules, and at the rates that runs really used.

    A run can be lrlog's journal, a TensorBoard folder or URL, mlflow:RUN_ID, or a W&B run's folder.
    It can also be any tool's table, JSON, event file, notebook or console text, or a folder that
    holds one run. Give - to read standard input.
    """


@lrlog.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--steps", type=_COUNT, help="Give the run's length. By default, the whole shape is drawn."
)
@_steps_per_epoch
@_initial_lr
@_log
@_out
def preview(**options: Any) -> None:
    """Draw a recipe, a saved schedule or a registry configuration."""
    from lrlog.cli import drawing

    drawing.preview(**options)


@lrlog.command()
@click.argument("names", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--tag", "tags", multiple=True, help="Draw this series only. The option may be repeated."
)
@click.option("--epochs", is_flag=True, help="Put epochs on the x axis.")
@_steps_per_epoch
@_log
@_out
def plot(**options: Any) -> None:
    """Draw runs, or all those in a folder. The default is the latest journal."""
    from lrlog.cli import drawing

    drawing.plot(**options)


@lrlog.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--tag",
    "tags",
    multiple=True,
    help="Compare this series, which any tool may have logged. Give two for A's and B's.",
)
@_steps_per_epoch
@_total_steps
@_initial_lr
def diff(**options: Any) -> int:
    """Compare two runs, or a run with its recipe or schedule.

    The exit status is 0 if they are the same, and 1 if they differ.
    """
    from lrlog.cli import diff

    return 0 if diff.diff(**options) else 1


@lrlog.command()
@click.argument("name", required=False, metavar="[RUN]")
@click.option(
    "--tag", "tags", multiple=True, help="Check this series only. The option may be repeated."
)
@_total_steps
@click.option("--json", "as_json", is_flag=True, help="Print the findings as a JSON list.")
def check(**options: Any) -> int:
    """Look for signs that a run's curve is wrong. The default is the latest journal.

    The exit status is 0 if there are none, and 1 if there are.
    """
    from lrlog.cli import check

    return 1 if check.check(**options) else 0


@lrlog.command()
@click.argument("names", nargs=-1, metavar="[RUN]...")
@click.option(
    "--tag", "tags", multiple=True, help="Explain this series only. The option may be repeated."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with each schedule.")
def explain(**options: Any) -> None:
    """Name a run's schedule, or say which runs had the same. The default is the latest journal."""
    from lrlog.cli import explain

    explain.explain(**options)


@lrlog.command()
@click.argument("journal", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--to",
    "target",
    required=True,
    help="Deliver to tensorboard:DIR, mlflow:RUN_ID, mlflow:new or wandb:PROJECT.",
)
def sync(**options: Any) -> None:
    """Deliver the points of a journal that a tracker is missing."""
    from lrlog.cli import sync

    sync.sync(**options)


@lrlog.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="SCRIPT [ARGUMENT]...")
@click.option("-m", "is_module", is_flag=True, help="Run SCRIPT as a module, as python -m does.")
@click.option(
    "--to",
    "target",
    help="Log to this tracker, and not to the script's own. It takes the addresses that sync does.",
)
@click.option("--tag", help="Use this name for the rate, in place of lrlog/learning_rate.")
@click.option(
    "--update-freq", help="Record at the multiples of this number, or give auto, batch or epoch."
)
@click.option(
    "--on-change",
    help="Say which changes to record: true, false, shape, or those above a share such as 0.01.",
)
@click.option(
    "--total-steps", type=_COUNT, help="Give the run's length in updates, so that it is checked."
)
@_steps_per_epoch
@click.option(
    "--step",
    type=click.IntRange(min=0),
    help="Give the updates made so far, for a resume that lrlog cannot count.",
)
@click.option("--strict", is_flag=True, help="Stop the script at a finding.")
@click.option(
    "--ignore",
    "ignored",
    multiple=True,
    metavar="CODE",
    help="Allow the finding with this code. The option may be repeated.",
)
def run(**options: Any) -> None:
    """Log and check a script without changing it. After --, give any command, such as torchrun."""
    from lrlog.cli import run

    run.run(**options)


def main() -> NoReturn:
    """Run the command line. A mistake gives one line on standard error, and exit status 2."""
    if sys.argv[1:2] != ["run"]:  # Under `lrlog run`, the script would inherit the variable.
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Warnings wait for the end, so that a mistake is the only line on standard error.
    warnings = io.StringIO()
    logger.addHandler(logging.StreamHandler(warnings))
    logger.propagate = False
    try:
        status = lrlog.main(sys.argv[1:] or ["--help"], "lrlog", standalone_mode=False)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except click.ClickException as error:
        _fail(error.format_message())
    except (ValueError, OSError, ImportError) as error:
        _fail(str(error))
    except Exception as error:  # Each tracker has errors of its own.
        _fail(f"{type(error).__name__}: {error}")
    for message in dict.fromkeys(warnings.getvalue().splitlines()):
        click.echo(f"lrlog: warning: {message.removeprefix(PREFIX)}", err=True)
    sys.exit(status or 0)


def _fail(message: str) -> NoReturn:
    on_one_line = " ".join(message.split())
    click.echo(f"lrlog: error: {printable(redact(on_one_line))}", err=True)
    sys.exit(2)
