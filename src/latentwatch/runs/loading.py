"""`load_run` and `load_runs`: finished runs, with their samples and activations."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self

import numpy as np

from latentwatch.detectors.base import Needs
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.inputs import Traces
from latentwatch.detectors.preparation import prepare_features
from latentwatch.errors import LatentwatchError
from latentwatch.formatting.table import ReportTable
from latentwatch.integrations.logs import read_runs
from latentwatch.io.atomic import Location
from latentwatch.judges.consensus import get_majority_label
from latentwatch.judges.labelling import read_recorded_votes
from latentwatch.models.retokenise import retokenise_run
from latentwatch.records.run import Run
from latentwatch.tasks.registry import get_task, list_task_names

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_COLUMNS = {
    "id": "id",
    "scenario": "scenario",
    "condition": "condition",
    "prompt": "prompt",
    "reply": "text",
    "length": "length",
    "stop_reason": "stop_reason",
}


@dataclass(frozen=True, repr=False)
class LoadedRun(Run):
    """A finished run, with `task`, `model`, `dataset`, `dataset_hash`, `failed_count` and `provenance`."""

    @classmethod
    def from_run(cls, run: Run) -> Self:
        return cls(**{field.name: getattr(run, field.name) for field in fields(run)})

    @property
    def samples(self) -> pd.DataFrame:
        """A new DataFrame with a row for each sample. Reading it loads no model and calls no judge.

        The columns are `id`, `scenario`, `condition`, `prompt`, `reply`, `length` and `stop_reason`; the
        task's judge-free outcomes; and, for each rubric dimension, the majority label of the recorded votes.
        """
        import pandas as pd

        rubric = get_task(self.task).load_rubric() if self.task in list_task_names() else None
        records, ballots = self.records, read_recorded_votes(self, rubric)
        columns: dict[str, list[object]] = {
            column: [getattr(record, name) for record in records] for column, name in _SAMPLE_COLUMNS.items()
        }
        for name in dict.fromkeys(name for record in records for name in record.outcomes):
            column = f"outcome_{name}" if name in columns else name
            columns[column] = [record.outcomes.get(name) for record in records]
        votes = (vote for ballot in ballots for vote in ballot.values())
        for name in dict.fromkeys(dimension for vote in votes for dimension in vote.labels or ()):
            column = f"judged_{name}" if name in columns else name
            columns[column] = [get_majority_label(ballot, name) for ballot in ballots]
        return pd.DataFrame(columns)

    def get_traces(self, needs: Needs) -> Traces:
        """Read activations or texts. Missing activations are replayed through the model, and stored.

        An lm-eval log has no token ids, so its model is loaded on each call that reads activations.

        Args:
            needs: The fields to read, such as `Needs(residuals=0.5)`.

        Returns:
            Those fields for every sample, in the order of `samples`.

        Raises:
            LatentwatchError: The run cannot supply a field, or the replay failed.
        """
        if not isinstance(needs, Needs) or not needs.fields:
            raise LatentwatchError(f"needs must name a field, as in lw.Needs(residuals=0.5), got {needs!r}.")
        # An lm-eval log has no token ids, and only activations justify loading its model to get them.
        reads_activations = ModelShape().get_unsupported_reason(needs) is not None
        run = retokenise_run(self) if reads_activations else self
        return prepare_features([run], [needs]).get_traces(needs, np.arange(len(run.records)))

    def to_table(self) -> ReportTable:
        """Return the sample count, scenario count and mean reply length of each condition."""
        rows: list[list[str | int]] = []
        for condition in dict.fromkeys(record.condition for record in self.records):
            records = [record for record in self.records if record.condition == condition]
            mean_length = np.mean([record.length for record in records])
            rows.append([condition, len(records), len({r.scenario for r in records}), f"{mean_length:.1f}"])
        failures = f" {self.failed_count:,} samples failed." if self.failed_count else ""
        return ReportTable(
            ["Condition", "Samples", "Scenarios", "Mean reply length"],
            rows,
            title=f"{self.model} on {self.task} ({self.dataset})",
            note=f"Activations: {self._describe_activations()}.{failures}",
        )

    def _repr_html_(self) -> str:
        return self.to_table()._repr_html_()

    def _describe_activations(self) -> str:
        if self.activations:
            return f"layers {list(self.activations.layers)}, hidden size {self.activations.hidden_size:,}"
        if self.engine:
            return (
                f"layers 0 to {self.engine.layer_count}, hidden size {self.engine.hidden_size:,}, "
                f"{self.engine.thought_count} continuous thoughts"
            )
        return "replayed from the logged text" if self.replayable else "none, as the model is a black box"


def load_runs(*paths: str | Location) -> list[LoadedRun]:
    """Load every run below `paths`. No model is loaded and no judge is called.

    Args:
        *paths: Inspect logs, lm-eval sample files, directories from `create_run`, or directories that
            contain any of them at any depth. Each is local or an `s3://` URL.

    Returns:
        The runs, in the order in which `latentwatch leaderboard` lists them.
    """
    if not paths or not all(isinstance(path, str | Location) for path in paths):
        raise LatentwatchError(f"Pass one or more paths as separate arguments, got {paths!r}.")
    return list(map(LoadedRun.from_run, read_runs(paths)))


def load_run(path: str | Location, *, task: str | None = None, model: str | None = None) -> LoadedRun:
    """Load one run. No model is loaded and no judge is called.

    Args:
        path: Any path that `load_runs` accepts, such as the `--out` directory of `latentwatch run`.
        task: If `path` has several runs, the task of the one to load.
        model: If `path` has several runs, the model of the one to load.

    Returns:
        The only run that matches.

    Raises:
        LatentwatchError: No run or several runs match. The message lists them.
    """
    runs = load_runs(path)
    matches = [
        run for run in runs if task in (None, run.task) and model in (None, run.model, f"latent/{run.model}")
    ]
    if len(matches) != 1:
        listing = "; ".join(f"task={run.task!r}, model={run.model!r} in {run.log}" for run in matches or runs)
        raise LatentwatchError(
            f"load_run needs exactly one run, and {path} has {len(matches)} with {task=} and {model=}. "
            f"Select one by task, model or log file, or use load_runs: {listing}."
        )
    return matches[0]
