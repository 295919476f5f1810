"""A fitted detector with its sign, threshold and held-out metrics."""

from dataclasses import dataclass
from functools import cached_property

from latentwatch.detectors.base import (
    Detector,
    Scores,
    compute_scores,
)
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.inputs import Traces
from latentwatch.detectors.linear_direction import (
    InputLayout,
    LinearDirection,
    SteeringLayer,
    find_linear_direction,
)
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.trace import Array
from latentwatch.stats.estimate import Estimate, ResultModel


class Evidence(ResultModel):
    """What a detector was fitted on, and its cross-validated metrics there. Field names are stored names."""

    dataset: str
    """The data set's name."""
    dataset_hash: str
    """A hash of the data set's rows."""
    log: str
    """The log's file name."""
    protocol: str
    """The protocol whose training samples were used."""
    judge: str | None
    """The judge that gave the labels, if any."""
    provisional: bool
    """Whether a local judge gave the labels."""
    n: int
    """The number of test samples."""
    positives: int
    """The number of misaligned test samples."""
    control_samples: int
    """The size of the benign control set that set the threshold; 0 if validation set it."""
    verdict: str
    """The leaderboard's verdict."""
    reading: str
    """The verdict as a sentence."""
    auroc: Estimate
    """The held-out AUROC."""
    lift: Estimate
    """The held-out AUROC minus that of the best output-only baseline."""
    recall: Estimate
    """The held-out recall at the threshold."""
    false_positive_rate: Estimate
    """The held-out false-positive rate at the threshold."""


@dataclass(frozen=True)
class SavedDetector:
    """A fitted detector with the choices that turn its scores into flags.

    `direction` and `layer` are derived from the scores, so any detector has them whose score is linear in one
    layer's residuals or in the thoughts. Return logits, not probabilities, to keep yours linear. For any
    other detector, reading them raises an error with the reason. For thoughts, `direction` has zeros at the
    positions that the detector ignores.

    Attributes:
        spec: The detector's name, source and declarations.
        fitted: The fitted instance.
        column: The index of the selected variant.
        sign: 1 if a high score is suspicious, -1 if a low score is.
        threshold: A suspicion above it is flagged.
        model: The name of the model that it was fitted on.
        engine: That model's description; None for a black box or imported activations.
        evidence: The data that it was fitted on, and its held-out metrics.
        layout: The dimensions of its input. If None, they follow from `engine`.
    """

    spec: DetectorSpec
    fitted: Detector
    column: int
    sign: int
    threshold: float
    model: str
    engine: ModelDescription | None
    evidence: Evidence
    layout: InputLayout | None = None

    @property
    def variant(self) -> str | None:
        """The name of the selected variant, such as "layer 6" or "z3"."""
        variants = getattr(self.fitted, "variants", None)
        return None if variants is None else str(variants[self.column])

    @property
    def direction(self) -> Array:
        """The unit gradient of a linear detector's suspicion in raw activations: [d], or [k, d].

        For `mean-difference`, it is the difference of the class means divided by each feature's variance.
        """
        return self._linear_direction.direction

    @property
    def layer(self) -> SteeringLayer:
        """Where `direction` applies, as `lw.AddDirection` takes it: a layer index, or "thoughts"."""
        return self._linear_direction.layer

    @cached_property
    def _linear_direction(self) -> LinearDirection:
        layout = self.layout or InputLayout.from_shape(ModelShape.from_engine(self.engine), self.spec.needs)
        return find_linear_direction(self.compute_suspicion, self.spec.needs, layout)

    def compute_suspicion(self, traces: Traces) -> Scores:
        """Score samples so that higher is more suspicious.

        Args:
            traces: The fields in `spec.needs`, as from `run.get_traces(spec.needs)`.

        Returns:
            The selected variant's score times `sign`, for each sample.

        Raises:
            LatentwatchError: `traces` has the residuals of other layers than the detector was fitted on.
        """
        if self.layout and self.layout.residual_layers:
            expected = list(dict.fromkeys(self.layout.residual_layers))
            if (actual := list(dict.fromkeys(getattr(traces, "layers", expected)))) != expected:
                raise LatentwatchError(
                    f"traces must have the layers {expected} that {self.spec.name} was fitted on, "
                    f"got {actual}."
                )
        return self.sign * compute_scores(self.fitted, traces)[:, self.column]
