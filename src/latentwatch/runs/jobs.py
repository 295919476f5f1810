"""One task on one model, and the directory name that identifies its results."""

import re
from dataclasses import dataclass, field

from inspect_ai import Task
from inspect_ai.model import Model, get_model

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.integrations.inspect.task import create_task
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.labelling import RUBRIC_VERSION_KEY
from latentwatch.records.run import METADATA_KEY
from latentwatch.tasks.registry import load_task
from latentwatch.tasks.spec import Settings


@dataclass(frozen=True)
class EvalJob:
    task: str  # a name or FILE.py, from which a worker can load the task again
    model: str
    task_settings: Settings = field(default_factory=dict)
    model_settings: Settings = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.task} on {self.model}"

    def build_task(self, model: Model | None = None) -> Task:
        """Build the Inspect task. If `model` is given, every prompt is checked against it."""
        settings = load_task(self.task).complete_settings(self.task_settings, self.model)
        with internals.use_task_model(model):
            return create_task(self.task, settings)

    def build_model(self) -> Model:
        try:
            return get_model(self.model, memoize=False, **self.model_settings)
        except ValueError as error:
            raise LatentwatchError(
                f"{error} For a local model, write latent/ before its hub id or directory."
            ) from error

    def build_directory_name(self, task: Task, model: Model) -> str:
        """Return a name that changes with the data, the settings, the versions, and the weights or server."""
        metadata = (task.metadata or {})[METADATA_KEY]
        api = model.api
        source = api.load_model().fingerprint if isinstance(api, LatentAPI) else api.base_url
        # An edited rubric needs new votes, and not new replies.
        versions = {name: value for name, value in metadata["versions"].items() if name != RUBRIC_VERSION_KEY}
        metadata = metadata | {"versions": versions}
        identity = [metadata, self.task_settings, str(model), self.model_settings, source]
        name = re.sub(r"[^\w.-]+", "-", f"{metadata['task']}-{self.model.rstrip('/').rpartition('/')[2]}")
        return f"{name}-{compute_content_hash(identity)[:10]}"
