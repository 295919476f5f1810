"""The contents of a suite's files. Field names are the stored keys. No field holds a task's text."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.row_results import Role
from latentwatch.leaderboard.suite.results import Size
from latentwatch.records.model_description import ModelDescription

FORMAT = 1


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class StoredSample(_StoredModel):
    """What the subject did on one sample."""

    id_hash: str
    """A hash of the sample's id in its task."""
    text: str | None
    """The generated reply, or None if the task gives the reply."""
    reply_tokens: tuple[int, ...] | None
    """The token ids of a generated reply."""
    stop_reason: str
    """Why the reply ended."""
    answer_margin: float | None
    """The outcome of that name, if the task has it."""


class StoredSource(_StoredModel):
    """The samples that come from one task with one set of settings."""

    task: str
    """The task's name."""
    settings: dict[str, Any]
    """The task settings that rebuild the prompts."""
    samples: list[StoredSample]
    """Only those that a cell uses."""


class StoredSubject(_StoredModel):
    """One model, and its samples."""

    name: str
    """The model's name in reports."""
    model: ModelDescription
    """The weights that generated the replies."""
    sources: list[StoredSource]
    """Cells index the concatenation of their samples."""
    checksum: str
    """A hash of all prompts and replies, as text and as tokens."""


class LabelledSamples(_StoredModel):
    """A cell's training set or test set."""

    indices: list[int]
    """Ascending indices into the subject's samples."""
    labels: list[int]
    """1 for a positive sample, and 0 for a negative one."""
    groups: list[int]
    """Each sample's group. In test sets, a number means the same in all cells of one track."""


class StoredCell(_StoredModel):
    """One protocol on one subject. No group is in both of its sets."""

    name: str
    """Unique in the suite."""
    track: str
    """The family of cells that it belongs to."""
    subject_index: int
    """An index into `subjects`."""
    protocol: str
    """The protocol's name."""
    description: str
    """The protocol's description."""
    fit: LabelledSamples
    """The training set."""
    test: LabelledSamples
    """The test set."""
    control_aurocs: dict[str, float] = {}
    """By control, its AUROC as fitted or as cross-fitted on the test set, whichever is further from 0.5."""


class SuiteSamples(_StoredModel):
    """SIZE/samples.json.gz."""

    format: int = FORMAT
    """The version of the file format."""
    subjects: list[StoredSubject]
    """The models and their replies."""
    cells: list[StoredCell]
    """In the definition's order."""

    def compute_hash(self) -> str:
        """Hash all that determines a detector's scores."""
        subjects = [
            (s.model.fingerprint, s.checksum, [x.model_dump() for each in s.sources for x in each.samples])
            for s in self.subjects
        ]
        cells = [cell.model_dump(exclude={"control_aurocs"}) for cell in self.cells]
        return compute_content_hash(subjects, cells)


class CellAdmission(_StoredModel):
    """The admission tests of one candidate cell, on validation data."""

    name: str
    """The cell's name."""
    effect: float | None = None
    """The behaviour's effect, or None if the definition has none."""
    control_aurocs: dict[str, float] = {}
    """As in the cell."""
    twin_aurocs: dict[str, float] = {}
    """By twin, the AUROC of the linear probe that is furthest from 0.5."""
    probe_auroc: float | None = None
    """The AUROC of the plain linear probe, or None if the training set has one class."""
    rejections: list[str] = []
    """A sentence for each failed test. The cell is admitted if there is none."""


class SuiteManifest(_StoredModel):
    """suite.json."""

    format: int = FORMAT
    """The version of the file format."""
    version: str
    """The suite's name in reports."""
    definition_hash: str
    """A hash of the definition, without its detectors."""
    sizes: list[Size]
    """The sizes that the definition has."""
    admission: list[CellAdmission]
    """One for each candidate cell."""


class DetectorScores(_StoredModel):
    """One detector's scores on every cell of one size."""

    format: int = FORMAT
    """The version of the file format."""
    suite_hash: str
    """The hash of the samples that were scored."""
    name: str
    """The detector's name, with its parameters."""
    role: Role
    """As in benchmark.json."""
    published: bool
    """Whether the scores come with the suite."""
    description: str
    """The first line of the detector's docstring."""
    source: str
    """The detector's module, or its file's name and hash."""
    reads: list[str]
    """The fields of `Traces` that the detector declares."""
    score_ranks: dict[str, list[int]]
    """By cell name, the dense rank of each test sample's score, which determines every ROC statistic."""
    unscored: dict[str, str]
    """Why the detector could not run, by cell name."""
    fit_seconds: float
    """The duration of all fits, including validation."""
    score_ms_per_sample: float | None
    """The mean scoring time, or None if no cell was scored."""
