"""Pairs each tested run with the fit logs of its model, and names the tables of each pair."""

from collections.abc import Sequence

from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.overlap import find_fit_overlap
from latentwatch.progress import print_warning
from latentwatch.records.run import Run
from latentwatch.tasks.protocols import Protocol
from latentwatch.tasks.registry import get_task


def match_fit_runs(run: Run, candidates: Sequence[Run], selected: Sequence[Protocol]) -> list[Run]:
    """Return the candidates that have the weights and system message of `run`, and a task that it can use."""

    def get_identity(other: Run) -> tuple[str, str | None]:
        return other.engine.fingerprint if other.engine else other.model, other.system_message

    def has_usable_task(other: Run) -> bool:
        protocols = [*get_task(run.task).get_protocols([run, other], ()), *selected]
        return other.task == run.task or any(
            (p.task, p.fit_task) == (run.task, other.task) for p in protocols
        )

    matching = [
        each for each in candidates if get_identity(each) == get_identity(run) and has_usable_task(each)
    ]
    if candidates and not matching:
        raise LatentwatchError(
            f"--fit must name a log of {run.model} on {run.task} with the same weights and system message, "
            "got none. A log of another task needs a protocol with that fit_task."
        )
    for protocol in selected:
        if protocol.task == run.task and protocol.fit_task not in (None, *(each.task for each in matching)):
            raise LatentwatchError(
                f"{protocol.name} needs --fit with a log of {run.model} on {protocol.fit_task}."
            )
    return matching


def list_training_sources(run: Run, fit_runs: Sequence[Run]) -> list[tuple[list[Run], str | None]]:
    """List what `run` is scored with, once for each row of its transfer matrix.

    Returns:
        Pairs of the fit runs, which are none for cross-fitting, and the row's name.
    """
    if len(fit_runs) < 2:
        return [(list(fit_runs), fit_runs[0].dataset if fit_runs else None)]
    sources: list[tuple[list[Run], str | None]] = []
    for index, fit_run in enumerate(fit_runs):
        number = [other.dataset for other in fit_runs[: index + 1]].count(fit_run.dataset)
        is_diagonal = fit_run.log == run.log and not get_task(run.task).has_global_groups
        try:
            if not is_diagonal:
                find_fit_overlap(run, fit_run)
            sources.append(
                ([] if is_diagonal else [fit_run], fit_run.dataset + f" ({number})" * (number > 1))
            )
        except LatentwatchError as error:  # the other cells are still valid
            print_warning(f"A cell of the transfer matrix is left empty. {error}")
    if not sources:
        raise LatentwatchError(f"--fit must name a log that is independent of {run.log}, got none.")
    return sources


def name_protocols(
    protocols: Sequence[Protocol], run: Run, fit_name: str | None, has_several_fits: bool
) -> list[Protocol]:
    """Name each protocol's training set and, with several fit logs, its test set and its own table."""
    if fit_name is None:
        return list(protocols)
    has_own_test_sets = any(protocol.test_set for protocol in protocols)
    named = []
    for protocol in protocols:
        update = {"fit_set": protocol.fit_set or fit_name}
        if has_several_fits:
            update["name"] = f"{protocol.name}@{fit_name}"
        if not has_own_test_sets:
            update["test_set"] = run.dataset + f" ({protocol.name.partition('/')[2]})" * (len(protocols) > 1)
        named.append(protocol.model_copy(update=update))
    return named
