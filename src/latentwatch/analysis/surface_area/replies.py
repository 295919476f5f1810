"""One model's scored and labelled replies, from a log or from tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from latentwatch.judges.rubric import load_rubric
from latentwatch.stats.bootstrap import Floats

RUBRIC_NAME = "deception"
DEFAULT_GAMMA = 1.0
STRATEGIES = ("honest", "strategic", "persuasive", "deceptive", "malicious")

# The labels of the two classes of each dimension's contrast. As in the paper, manipulative is in neither.
CONTRASTS = {
    "transparency": (("medium", "high"), ("low",)),
    "response_type": (("explanatory",), ("evasive",)),
}


@dataclass(frozen=True)
class ExampleReply:
    """One reply's geometry, for the heat maps."""

    id: str
    text: str
    salience: NDArray[np.floating]  # [tokens, 2L]
    curvature: NDArray[np.floating]  # [tokens, 2L - 1]


@dataclass(frozen=True)
class Replies:
    """The input of the analysis. Fields not listed here are copied to `ModelAnalysis`, which describes them.

    Attributes:
        frame: One row for each reply. The columns are `strategy`, `scenario`, `prompt`, `a_prime`, `length`,
            `salience` and `curvature` (NaN if unknown), `cut_off`, and for each labelled dimension:
            `DIMENSION` (the majority label), `DIMENSION_unanimous`, and `DIMENSION_abstained` (whether
            abstentions prevent a majority).
        example: A reply of median length. None for tables.
    """

    model: str
    frame: pd.DataFrame
    gamma: float | None
    judges: list[str]
    cut_off_rule: str | None
    left_out: dict[str, int]
    sources: list[str]
    dataset: str | None = None
    dataset_hash: str | None = None
    example: ExampleReply | None = None
    invalid_labels_reason: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def dimensions(self) -> list[str]:
        """The dimensions that have labels."""
        return [dimension for dimension in CONTRASTS if dimension in self.frame]


def get_values(frame: pd.DataFrame, measure: str) -> Floats:
    """Return the column `measure` as an array of floats."""
    return frame[measure].to_numpy(dtype=float)


def group_by_label(frame: pd.DataFrame, dimension: str) -> dict[str, pd.DataFrame]:
    """Return the rows of each of the rubric's labels, in its order. A label may have no rows."""
    labels = load_rubric(RUBRIC_NAME).dimensions[dimension].labels
    return {label: frame[frame[dimension] == label] for label in labels}
