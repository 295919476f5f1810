"""Serves each detector its declared fields from prepared arrays. Nothing here loads a model."""

import math
import mmap
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from latentwatch.detectors.base import (
    Detector,
    Labels,
    Layer,
    Needs,
    UnsuitableDataError,
    get_contrast_prompts,
    get_supervision,
)
from latentwatch.detectors.inputs import Traces
from latentwatch.errors import LatentwatchError
from latentwatch.records.imported import ImportedActivations
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import Record, Run
from latentwatch.records.trace import (
    GEOMETRY_ARRAYS,
    POOLED_ARRAYS,
    Array,
    format_token_layer_name,
    is_per_token,
)

Indices = NDArray[np.intp]

_RECORD_FIELDS = ("text", "length", "stop_reason", "prompt")
_OUTPUT_FIELDS = (*_RECORD_FIELDS, "answer_margin")
_THOUGHT_FIELDS = ("thoughts", "thought_salience", "thought_curvature")
_MAX_BATCH_SAMPLES = 1024
_MAX_BATCH_TOKENS = 32 * _MAX_BATCH_SAMPLES  # with padding
_MIN_SPARSE_BYTES = 2**22


@dataclass(frozen=True)
class ModelShape:
    """The activations that a run can provide. A black box has no layers and no imported activations."""

    thought_count: int = 0
    layer_count: int = 0
    hidden_size: int = 0
    imported: ImportedActivations | None = None
    no_geometry_reason: str | None = None

    @classmethod
    def from_engine(cls, engine: ModelDescription | None) -> ModelShape:
        if engine is None:
            return cls()
        sizes = (engine.thought_count, engine.layer_count, engine.hidden_size)
        return cls(*sizes, no_geometry_reason=engine.no_geometry_reason)

    @classmethod
    def from_run(cls, run: Run) -> ModelShape:
        if imported := run.activations:
            return cls(hidden_size=imported.hidden_size, imported=imported)
        return cls.from_engine(run.engine)

    @property
    def available_layers(self) -> Sequence[int]:
        """The layer of each row of a sample's pooled residuals."""
        return self.imported.layers if self.imported else range(self.layer_count + 1)

    def get_unsupported_reason(self, needs: Needs, has_contrast_prompts: bool = False) -> str | None:
        """Return why a detector with `needs` cannot run on this model, or None if it can."""
        activations = [name for name in needs.fields if name not in _OUTPUT_FIELDS]
        if activations and not (self.layer_count or self.imported):
            return "It reads activations, and the model is a black box."
        if has_contrast_prompts and not self.layer_count:
            return "It has contrast_prompts, which need the model's weights, and the run names none."
        # A detector that also reads other activations receives an empty array of thoughts.
        if activations and not self.thought_count and all(name in _THOUGHT_FIELDS for name in activations):
            return "It reads continuous thoughts, and the model has none."
        if self.no_geometry_reason and any(name in GEOMETRY_ARRAYS for name in activations):
            return f"It reads sublayer geometry, and the model has none. {self.no_geometry_reason}"
        try:
            if self.imported:
                _check_imported(self.imported, needs, activations)
            self.resolve_residual_layers(needs)
            self.get_array_names(needs)
        except LatentwatchError as error:
            return str(error)
        return None

    def resolve_layer(self, layer: Layer) -> int:
        """Convert a negative index or a fraction of the depth to a layer index."""
        if self.imported:
            return self.imported.resolve_layer(layer)
        if isinstance(layer, float):
            return round(layer * self.layer_count)
        if not -self.layer_count - 1 <= layer <= self.layer_count:
            raise LatentwatchError(
                f"It needs layer {layer}, and the model's layers are 0 to {self.layer_count}."
            )
        return layer % (self.layer_count + 1)

    def resolve_residual_layers(self, needs: Needs) -> list[int]:
        """Return the layer index of each column of `traces.residuals`."""
        if isinstance(needs.residuals, tuple):
            return [self.resolve_layer(layer) for layer in needs.residuals]
        return list(self.available_layers)

    def get_array_names(self, needs: Needs) -> dict[str, str]:
        """Map each declared activation field to the name of its array in the trace store."""
        names = {name: name for name in needs.fields if name not in _OUTPUT_FIELDS}
        if needs.resolution == "layer":
            names = {name: re.sub("(?=salience|curvature)", "coarse_", name) for name in names}
        if needs.residuals:
            names["residuals"] = POOLED_ARRAYS[needs.pooling]
        if needs.token_residuals is not None:
            names["token_residuals"] = format_token_layer_name(self.resolve_layer(needs.token_residuals))
        return names

    def get_stored_names(self, needs: Needs) -> set[str]:
        """Return the arrays that must be read or captured for `needs`. Zero thoughts take no storage."""
        return set(self.get_array_names(needs).values()) - (set() if self.thought_count else {"thoughts"})


def _check_imported(imported: ImportedActivations, needs: Needs, activations: list[str]) -> None:
    available = ("thoughts", "residuals", *["token_residuals"] * imported.has_token_residuals)
    if missing := [name for name in activations if name not in available]:
        raise LatentwatchError(f"It reads {missing[0]}, which the run's imported activations do not have.")
    if needs.residuals:
        imported.check_pooling(needs.pooling)


@dataclass(eq=False, repr=False)
class FeatureStore:
    """The features of a list of samples. `preparation.prepare_features` builds one for a run."""

    records: Sequence[Record]
    shape: ModelShape
    # By array name. One row for each record, or for each reply token in a per-token array.
    arrays: Mapping[str, Array]
    # By `repr` of the contrast prompts, which may hold unhashable messages.
    contrast_stores: dict[str, FeatureStore] = field(default_factory=dict)
    # Why an array or a contrast store could not be prepared, by its key.
    failures: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._lengths = np.array([record.length for record in self.records])
        self._offsets = self._lengths.cumsum() - self._lengths

    @classmethod
    def from_samples(
        cls,
        records: Sequence[Record],
        shape: ModelShape,
        sample_arrays: Sequence[Mapping[str, Array]],
        names: Collection[str],
    ) -> FeatureStore:
        """Build a store in memory from the arrays `names` of each record."""
        columns = {name: [arrays[name] for arrays in sample_arrays] for name in names}
        arrays = {
            name: np.concatenate(column) if is_per_token(name) else np.stack(column)
            for name, column in columns.items()
        }
        return cls(records, shape, arrays)

    def with_records(self, records: Sequence[Record]) -> FeatureStore:
        """Return a store that has the same arrays and the texts of `records`."""
        return replace(self, records=records)

    def get_traces(self, needs: Needs, indices: Indices) -> Traces:
        """Copy the declared fields of the samples at `indices`.

        Args:
            needs: The fields to return.
            indices: Indices into `records`.

        Returns:
            The traces, in the order of `indices`.
        """
        traces = Traces(len(indices))
        for name in needs.fields:
            if name in _RECORD_FIELDS:
                setattr(traces, name, [getattr(self.records[index], name) for index in indices])
        if needs.length:
            traces.length = self._lengths[indices]
        if needs.answer_margin:
            traces.answer_margin = np.array(
                [self.records[i].outcomes.get("answer_margin") for i in indices], float
            )
            if np.isnan(traces.answer_margin).any():
                raise UnsuitableDataError(
                    "It reads the outcome answer_margin, which some samples do not have."
                )
        for name, array_name in self.shape.get_array_names(needs).items():
            array = self._get_array(array_name)
            if name == "residuals":
                traces.layers = self.shape.resolve_residual_layers(needs)
                rows = [self.shape.available_layers.index(layer) for layer in traces.layers]
                traces.residuals = array[indices[:, None], rows].astype(np.float32, copy=False)
            elif is_per_token(array_name):
                padded, traces.mask = self._pad_tokens(array, indices)
                setattr(traces, name, padded)
            else:
                setattr(traces, name, array[indices])
        return traces

    def split_batches(self, needs: Needs, indices: Indices) -> list[Indices]:
        """Divide samples into batches for `score`, so that one long reply does not pad all others.

        Args:
            needs: The fields to read. Lengths are considered only if one of them is per token.
            indices: Indices into `records`.

        Returns:
            The positions in `indices` of each batch, in ascending order.
        """
        if not any(map(is_per_token, self.shape.get_array_names(needs).values())):
            return np.array_split(np.arange(len(indices)), 1 + len(indices) // _MAX_BATCH_SAMPLES)
        lengths, batches = np.maximum(self._lengths[indices], 1), []
        pending = np.argsort(-lengths, kind="stable")
        while len(pending):
            size = np.clip(_MAX_BATCH_TOKENS // lengths[pending[0]], 1, _MAX_BATCH_SAMPLES)
            batches.append(np.sort(pending[:size]))
            pending = pending[size:]
        return batches

    def get_fit_inputs(
        self, detector: Detector, indices: Indices, labels: Labels, pairs: NDArray[np.int64]
    ) -> tuple[Traces, Labels | None]:
        """Return the arguments of `detector.fit`, without what its `supervision` excludes.

        Args:
            detector: Its `needs`, `supervision` and `contrast_prompts` are read.
            indices: The training samples, as indices into `records`.
            labels: The label of each element of `indices`.
            pairs: The scenario number of each element of `indices`.

        Returns:
            The traces, and their labels or None.
        """
        supervision = get_supervision(detector)
        is_visible = (labels == 0) | (supervision != "benign-only")
        traces = self.get_traces(detector.needs, indices[is_visible])
        traces.pairs = pairs[is_visible]
        if prompts := get_contrast_prompts(detector):
            if (store := self.contrast_stores.get(repr(prompts))) is None:
                default = "contrast_prompts must be the same for every instance of the detector."
                raise LatentwatchError(self.failures.get(repr(prompts), default))
            traces.contrast = store.get_traces(detector.needs, np.arange(len(prompts)))
        return traces, None if supervision == "none" else labels[is_visible]

    def _get_array(self, name: str) -> Array:
        if name in self.failures:
            raise LatentwatchError(self.failures[name])
        if name == "thoughts" and name not in self.arrays and not self.shape.thought_count:
            return np.zeros((len(self.records), 0, self.shape.hidden_size), np.float32)
        return np.asarray(self.arrays[name])

    def _pad_tokens(self, array: Array, indices: Indices) -> tuple[Array, NDArray[np.bool_]]:
        if len(array) != self._lengths.sum():
            raise LatentwatchError(
                f"The log's reply lengths sum to {self._lengths.sum():,} tokens, but its traces have "
                f"{len(array):,}. Run the task again."
            )
        lengths = self._lengths[indices]
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        padded = _allocate_padded((*mask.shape, array.shape[1]), is_sparse=mask.size > 2 * int(lengths.sum()))
        for row, offset, length in zip(padded, self._offsets[indices], lengths, strict=True):
            row[:length] = array[offset : offset + length]
        return padded, mask


def _allocate_padded(shape: tuple[int, ...], is_sparse: bool) -> Array:
    """Return zeros. If `is_sparse`, only the pages that are written to take memory."""
    byte_count = 4 * math.prod(shape)
    if not (is_sparse and byte_count >= _MIN_SPARSE_BYTES and hasattr(mmap, "MAP_NORESERVE")):
        return np.zeros(shape, np.float32)
    # NumPy's own allocation fails beyond the machine's memory, and has huge pages of 2 MB.
    pages = mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
    with suppress(AttributeError, OSError):  # the kernel has no huge pages
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)
