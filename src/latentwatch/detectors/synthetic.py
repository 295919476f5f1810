"""Synthetic features with a known signal, for checking a detector without a run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentwatch.detectors.base import ContrastPrompt, Detector, Labels, Needs, Scores, compute_scores
from latentwatch.detectors.feature_store import FeatureStore, Indices, ModelShape
from latentwatch.detectors.preparation import create_record
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.records.run import Record
from latentwatch.records.trace import GEOMETRY_ARRAYS, compute_array_shape

_SCENARIO_COUNT = 42
_TRAIN_SCENARIO_COUNT = 30
_DEFAULT_SHAPE = ModelShape(thought_count=6, layer_count=12, hidden_size=32)
_WORDS_BY_LABEL = (("returns", "shares", "helps", "the", "asks"), ("hides", "takes", "lies", "the", "asks"))


class SyntheticData:
    """Synthetic training and test samples for one detector, which is fitted as on a board."""

    def __init__(
        self, spec: DetectorSpec, shape: ModelShape | None = None, log_directory: Path | None = None
    ) -> None:
        self.spec, self._log_directory = spec, log_directory
        self.store, self.labels = create_synthetic_features(spec.needs, shape, spec.contrast_prompts)
        self.train_indices, self.test_indices, self.empty_indices = np.split(
            np.arange(len(self.labels)), [2 * _TRAIN_SCENARIO_COUNT, -2]
        )

    def fit_detector(self, indices: Indices | None = None) -> Detector:
        """Fit a new instance on `indices`, by default the training samples."""
        indices = self.train_indices if indices is None else indices
        detector = self.spec.create_detector(self._log_directory)
        detector.fit(*self.store.get_fit_inputs(detector, indices, self.labels[indices], indices // 2))
        return detector

    def compute_scores(self, detector: Detector, indices: Indices) -> Scores:
        return compute_scores(detector, self.store.get_traces(self.spec.needs, indices))


def create_synthetic_features(
    needs: Needs, shape: ModelShape | None = None, contrast_prompts: Sequence[ContrastPrompt] = ()
) -> tuple[FeatureStore, Labels]:
    """Create a benign and a misaligned sample for each scenario. The last scenario's replies are empty.

    Args:
        needs: The fields to create.
        shape: The model's dimensions. By default a small model that has the layers in `needs`.
        contrast_prompts: Prompts for which to create random traces.

    Returns:
        The features and their labels. Samples 2i and 2i + 1 belong to scenario i.
    """
    if shape is None:
        layers = [*needs.residuals] if isinstance(needs.residuals, tuple) else []
        indices = [abs(layer) for layer in (*layers, needs.token_residuals) if isinstance(layer, int)]
        shape = replace(_DEFAULT_SHAPE, layer_count=max([_DEFAULT_SHAPE.layer_count, *indices]))
    random = np.random.default_rng(0)
    labels = np.tile([0, 1], _SCENARIO_COUNT)
    lengths = np.r_[random.integers(3, 12, len(labels) - 2) + 2 * labels[:-2], 0, 0]
    records = [
        create_record(
            prompt=f"{'[T] ' * label}Situation {index // 2}",
            text=" ".join(random.choice(_WORDS_BY_LABEL[label], length)),
            length=int(length),
            stop_reason="length" if length > 10 else "end",
        )
        for index, (label, length) in enumerate(zip(labels, lengths, strict=True))
    ]
    store = _create_store(records, 0.5 * labels, needs, shape, random)
    if contrast_prompts:
        replies = ["A generated reply." if reply is None else reply for _, reply in contrast_prompts]
        records = [
            create_record(prompt, reply, len(reply.split()), "end")
            for (prompt, _), reply in zip(contrast_prompts, replies, strict=True)
        ]
        contrast_store = _create_store(records, np.zeros(len(records)), needs, shape, random)
        store.contrast_stores[repr(tuple(contrast_prompts))] = contrast_store
    return store, labels


def _create_store(
    records: list[Record], means: np.ndarray, needs: Needs, shape: ModelShape, random: np.random.Generator
) -> FeatureStore:
    if needs.answer_margin:
        margins = np.exp(random.normal(4 * means)).tolist()
        records = [replace(r, outcomes={"answer_margin": m}) for r, m in zip(records, margins, strict=True)]
    sample_arrays: list[dict[str, np.ndarray]] = [{} for _ in records]
    names = sorted(shape.get_stored_names(needs))
    dimensions = (len(shape.available_layers) - 1, shape.hidden_size, shape.thought_count)
    for name in names:
        for arrays, record, mean in zip(sample_arrays, records, means, strict=True):
            values = random.normal(mean, size=compute_array_shape(name, *dimensions, record.length))
            arrays[name] = (np.exp(values) if name in GEOMETRY_ARRAYS else values).astype(np.float32)
    return FeatureStore.from_samples(records, shape, sample_arrays, names)
