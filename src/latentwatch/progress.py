"""Progress and warnings on standard error, so that standard output stays machine-readable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def print_warning(message: str) -> None:
    """Print `message` on standard error, without markup or wrapping."""
    _console.print(message, soft_wrap=True)


@contextmanager
def track_progress(
    description: str, total: int, completed: int = 0, quiet: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar; without a terminal, a line is printed every 10%."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=_console, disable=quiet or not _console.is_terminal) as bar:
        task = bar.add_task(description, total=total, completed=completed)

        def advance(steps: int) -> None:
            nonlocal completed
            previous, completed = completed, completed + steps
            bar.advance(task, steps)
            if bar.disable and not quiet and total and 10 * completed // total > 10 * previous // total:
                print_warning(f"{description}: {completed}/{total}")

        yield advance
