"""Orders the runs of a directory. A leaderboard's summary describes the first run.

## Order of runs

In a directory of logs, runs of replaced weights or of fewer samples come last. The page's first ranking is
that of the first protocol, on the organism if there is one. It is never selected by its result.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from latentwatch.progress import print_warning
from latentwatch.records.run import Run

# A run with a smaller fraction of the largest run's scenarios or samples is a trial or was interrupted.
MIN_RUN_FRACTION = 0.9


def order_runs(runs: Sequence[Run]) -> list[Run]:
    """Put runs of replaced weights and partial runs last, with the reason in `provenance["secondary"]`.

    The other models keep the order in which they were first run. Of one model's runs, the newest is first.
    """
    oldest_first = sorted(runs, key=lambda run: datetime.fromisoformat(run.provenance["created"]))
    current_weights = {_identify_model(run): _identify_weights(run) for run in oldest_first}
    models = list(current_weights)
    current = [run for run in runs if _identify_weights(run) == current_weights[_identify_model(run)]]
    newest_first, ordered = oldest_first[::-1], []
    for run in sorted(newest_first, key=lambda run: models.index(_identify_model(run))):
        peers = [
            other for other in current if (other.task, other.dataset_hash) == (run.task, run.dataset_hash)
        ]
        scenario_count, max_scenario_count = (
            _count_scenarios(run),
            max(map(_count_scenarios, peers), default=0),
        )
        # In a set with one scenario, or with many completions, a trial has as many scenarios as a full run.
        reruns = [other for other in peers if _identify_model(other) == _identify_model(run)]
        sample_count = max((len(other.records) for other in reruns), default=0)
        if _identify_weights(run) != current_weights[_identify_model(run)]:
            run = _mark_secondary(run, "a later run has other weights under this name")
        elif scenario_count < MIN_RUN_FRACTION * max_scenario_count:
            run = _mark_secondary(
                run, f"it has {scenario_count:,} scenarios, and another run has {max_scenario_count:,}"
            )
        elif len(run.records) < MIN_RUN_FRACTION * sample_count:
            reason = f"it has {len(run.records):,} samples, and another run of its model has {sample_count:,}"
            run = _mark_secondary(run, reason)
        ordered.append(run)
    return sorted(ordered, key=lambda run: "secondary" in run.provenance)


def _identify_model(run: Run) -> tuple[object, ...]:
    # The same checkpoint with another number of thoughts or precision is an ablation, not a replacement.
    reference = run.engine or run.replayable
    settings = reference and (reference.thought_count, reference.soft, reference.dtype)
    return run.task, run.dataset, run.model, run.system_message, run.provenance.get("harness"), settings


def _identify_weights(run: Run) -> str | None:
    reference = run.engine or run.replayable
    return (reference.fingerprint or reference.revision) if reference else None


def _count_scenarios(run: Run) -> int:
    return len({record.scenario for record in run.records})


def _mark_secondary(run: Run, reason: str) -> Run:
    print_warning(f"{run.log} is listed last: {reason}.")
    return replace(run, provenance=run.provenance | {"secondary": reason})
