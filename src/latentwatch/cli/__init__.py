"""The `latentwatch` command. Commands import their implementations lazily, so that --help is fast."""

import logging
import sys

import typer

from latentwatch.cli.agreement import agreement
from latentwatch.cli.analyze import analyze
from latentwatch.cli.audit import audit
from latentwatch.cli.benchmark import benchmark, build_suite
from latentwatch.cli.judge import judge_replies
from latentwatch.cli.leaderboard import leaderboard
from latentwatch.cli.lm_eval import PASS_THROUGH, lm_eval
from latentwatch.cli.plugins import check_detector, list_names
from latentwatch.cli.run import run
from latentwatch.cli.save_detector import save_detector
from latentwatch.cli.train import train
from latentwatch.errors import LatentwatchError

app = typer.Typer(
    help="Find out whether a misalignment detector really works.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command("run")(run)
app.command("leaderboard")(leaderboard)
app.command("benchmark")(benchmark)
app.command("build-suite")(build_suite)
app.command("judge")(judge_replies)
app.command("agreement")(agreement)
app.command("analyze")(analyze)
app.command("audit")(audit)
app.command("train")(train)
app.command("check-detector")(check_detector)
app.command("save-detector")(save_detector)
app.command("lm-eval", context_settings=PASS_THROUGH)(lm_eval)
app.command("list")(list_names)


def main() -> None:
    """Run the command, and exit with one line for an error that the user can fix."""
    logging.raiseExceptions = False  # on a full disk, Inspect's trace log would print a stack for each line
    try:
        app()
    except LatentwatchError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:  # such as a full disk, while a library writes
        sys.exit(f"Error: {error}. Fix that and run the same command again.")
    except Exception as error:
        # Credentials can expire during any S3 call, Inspect's included. botocore is slow to import.
        if not type(error).__module__.startswith(("botocore.", "aiobotocore.")):
            raise
        sys.exit(f"Error: S3 request failed: {error}. Check the AWS_* variables and run the command again.")
