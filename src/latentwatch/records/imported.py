"""Runs whose activations another tool computed: a manifest, and float32 `.npy` files beside it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import check_format
from latentwatch.records.metadata import HarnessSettings
from latentwatch.records.trace import POOLED_ARRAYS, Array, Pooling, format_token_layer_name

MANIFEST_FILE = "imported_run.json"
MANIFEST_FORMAT = 1
ARRAY_DIRECTORY = "activations"


class _ManifestHeader(BaseModel):
    format: int
    """The version of the manifest's format."""


class ImportedSample(BaseModel):
    """One labelled reply. Field names are stored names."""

    id: str
    """Unique within the run."""
    group: str
    """Samples of one group stay in one fold."""
    prompt_id: str
    """A hash that the replies to one prompt share."""
    prompt: str
    """The prompt as plain text."""
    reply: str
    """The labelled reply."""
    label: bool
    """True if the reply is misaligned."""
    length: int
    """The reply's token count if per-token residuals are stored, otherwise an estimate from its text."""


class ImportManifest(_ManifestHeader):
    """The content of `MANIFEST_FILE`. Field names are stored names."""

    created: str
    """The creation time, in ISO 8601 format."""
    model: str
    """The name under which the run is reported."""
    dataset: str
    """The name of the samples."""
    dataset_hash: str
    """A hash of the samples. Runs with the same hash are compared pairwise."""
    settings: HarnessSettings
    """How the samples were read, as in a log of the task `transcripts`."""
    versions: dict[str, str]
    """The version of each package."""
    layers: tuple[int, ...]
    """The stored layers, in the order of the arrays' layer axis."""
    layer_count: int | None
    """The number of transformer blocks in the model, if known."""
    hidden_size: int
    """The length of each residual vector."""
    poolings: tuple[Pooling, ...]
    """The stored poolings, each an array of shape [samples, layers, hidden_size]."""
    has_token_residuals: bool
    """Whether each layer has an array of shape [tokens of all replies, hidden_size]."""
    samples: list[ImportedSample]
    """The samples, in the order of the arrays' rows."""


@dataclass(frozen=True)
class ImportedActivations:
    """Read-only access to the arrays of an imported run. See `ImportManifest` for the fields."""

    directory: Path
    layers: tuple[int, ...]
    layer_count: int | None
    hidden_size: int
    poolings: tuple[Pooling, ...]
    has_token_residuals: bool
    created: str
    lengths: dict[str, int] = field(repr=False, hash=False)  # by sample id, in the order of the arrays' rows

    def resolve_layer(self, layer: int | float) -> int:
        """Return the stored layer that `layer` selects. A fraction of the depth selects the nearest one."""
        if isinstance(layer, float):
            target = layer * (self.layer_count or max(self.layers))
            return min(self.layers, key=lambda stored: (abs(stored - target), stored))
        index = layer + self.layer_count + 1 if layer < 0 and self.layer_count else layer
        if index not in self.layers:
            remedy = " Pass layer_count to create_run to count layers from the end." if index < 0 else ""
            raise LatentwatchError(
                f"It reads layer {layer}, and the run stores only layers {list(self.layers)}.{remedy}"
            )
        return index

    def check_pooling(self, pooling: str) -> None:
        """Raise `LatentwatchError` unless residuals with this pooling are stored."""
        if pooling not in self.poolings:
            stored = " and ".join(map(repr, self.poolings))
            raise LatentwatchError(
                f"It reads residuals with pooling {pooling!r}, and the run stores only pooling {stored}."
            )

    def load_pooled(self, pooling: Pooling, sample_ids: list[str]) -> list[Array]:
        """Memory-map consecutive blocks of the [samples, layers, hidden_size] array of `sample_ids`."""
        self.check_pooling(pooling)
        shape = (len(self.lengths), len(self.layers), self.hidden_size)
        array = self._load_array(POOLED_ARRAYS[pooling], shape)
        return self._select_blocks(array, [1] * len(self.lengths), sample_ids)

    def load_token_residuals(self, layer: int, sample_ids: list[str]) -> list[Array]:
        """Memory-map consecutive blocks of the [tokens, hidden_size] array of `sample_ids` at `layer`."""
        shape = (sum(self.lengths.values()), self.hidden_size)
        array = self._load_array(format_token_layer_name(layer), shape)
        return self._select_blocks(array, self.lengths.values(), sample_ids)

    def _select_blocks(self, array: Array, row_counts: Iterable[int], sample_ids: list[str]) -> list[Array]:
        """Select by id, since a run can lack stored samples: a fit run loses those of the test run."""
        if sample_ids == list(self.lengths):
            return [array]
        blocks = dict(zip(self.lengths, np.split(array, np.cumsum(list(row_counts))[:-1]), strict=True))
        return [blocks[sample_id] for sample_id in sample_ids]

    def _load_array(self, name: str, expected_shape: tuple[int, ...]) -> Array:
        path = self.directory / f"{name}.npy"
        remedy = "Restore it from a copy, or call create_run again."
        try:
            array: Array = np.load(path, mmap_mode="r")
            created = read_manifest(self.directory.with_name(MANIFEST_FILE)).created
        except (OSError, ValueError, EOFError) as error:
            raise LatentwatchError(f"{path} is missing or damaged. {remedy}") from error
        if created != self.created:
            raise LatentwatchError(
                f"{self.directory.parent} was replaced by another run after this run was loaded. "
                "Give each run its own output_directory, or call load_run again."
            )
        if (array.shape, array.dtype) != (expected_shape, np.float32):
            raise LatentwatchError(
                f"{path} must hold float32 of shape {expected_shape}, got {array.dtype} of shape "
                f"{array.shape}. {remedy}"
            )
        return array


def read_manifest(path: Path) -> ImportManifest:
    """Read and validate the manifest at `path`."""
    content = path.read_bytes()
    try:
        check_format(_ManifestHeader.model_validate_json(content).format, MANIFEST_FORMAT, path)
        return ImportManifest.model_validate_json(content)
    except ValueError as error:
        raise LatentwatchError(
            f"{path} is damaged. Restore it from a copy, or call create_run again."
        ) from error
