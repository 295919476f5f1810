"""Validates a user's activation arrays and writes them as float32 `.npy` files, one sample at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from latentwatch.errors import LatentwatchError
from latentwatch.progress import track_progress
from latentwatch.records.trace import POOLED_ARRAYS, Array, Pooling, format_token_layer_name

# An array, a tensor, a `.npy` path, an iterable with an array for each sample, or a dict of those by layer.
type Activations = Iterable[Any] | Mapping[int, Any] | str | Path

_MIN_SAMPLES_FOR_PROGRESS = 1000


@dataclass(frozen=True)
class WrittenArrays:
    hidden_size: int
    poolings: tuple[Pooling, ...]
    token_counts: list[int] | None  # of each kept sample, if per-token residuals were written


@dataclass(frozen=True)
class ArrayWriter:
    """Writes the activations of the samples at `kept_indices`, of `sample_count` samples in all."""

    directory: Path
    layers: Sequence[int]
    sample_count: int
    kept_indices: frozenset[int]

    def write_pooled(self, residuals: Activations, pooling: Pooling) -> WrittenArrays:
        """Write `residuals`, which has a vector for each sample and layer."""
        with _open_npy(self.directory / f"{POOLED_ARRAYS[pooling]}.npy") as file:
            for _, sample in self._read_samples("residuals", residuals, has_token_axis=False):
                file.append(sample[None])
        return WrittenArrays(file.shape[-1], (pooling,), None)

    def write_tokens(self, token_residuals: Activations, mask: Activations | None) -> WrittenArrays:
        """Write `token_residuals` where `mask` is true, and its mean and last token for each sample."""
        if mask is None:
            _check_unpadded(token_residuals)
        masks = None if mask is None else list(self._iterate_rows("mask", mask))
        names = [POOLED_ARRAYS["mean"], POOLED_ARRAYS["last"], *map(format_token_layer_name, self.layers)]
        token_counts = []
        with ExitStack() as stack:
            mean_file, last_file, *layer_files = (
                stack.enter_context(_open_npy(self.directory / f"{name}.npy")) for name in names
            )
            for index, sample in self._read_samples("token_residuals", token_residuals, True, masks):
                if not len(sample):
                    raise LatentwatchError(f"token_residuals[{index}] must have at least 1 token, got 0.")
                mean_file.append(sample.mean(0, dtype=np.float64, keepdims=True).astype(np.float32))
                last_file.append(sample[-1:])
                for layer_index, file in enumerate(layer_files):
                    file.append(sample[:, layer_index])
                token_counts.append(len(sample))
        return WrittenArrays(mean_file.shape[-1], ("mean", "last"), token_counts)

    def _read_samples(
        self, name: str, source: Activations, has_token_axis: bool, masks: Sequence[Any] | None = None
    ) -> Iterator[tuple[int, Array]]:
        """Yield each kept sample's index and its finite array, [(tokens,) layers, hidden_size]."""
        if isinstance(source, Mapping):
            if missing := [layer for layer in self.layers if layer not in source]:
                raise LatentwatchError(f"{name} has no layer {missing[0]}; its keys are {list(source)}.")
            columns = [self._iterate_rows(f"{name}[{layer}]", source[layer]) for layer in self.layers]
        else:
            columns = [self._iterate_rows(name, source)]
        layer_count, hidden_size = len(self.layers) // len(columns), None
        is_quiet = self.sample_count < _MIN_SAMPLES_FOR_PROGRESS
        with track_progress(f"Writing {name}", self.sample_count, quiet=is_quiet) as advance:
            for index, rows in enumerate(zip(*columns, strict=True)):
                advance(1)
                if index not in self.kept_indices:
                    continue
                label = f"Sample {index} of {name}"
                arrays = [
                    _add_layer_axis(label, _to_float32(label, row), layer_count, has_token_axis)
                    for row in rows
                ]
                hidden_size = hidden_size or arrays[0].shape[-1]
                expected_shape = (*arrays[0].shape[:-1], hidden_size)
                if shapes := [array.shape for array in arrays if array.shape != expected_shape]:
                    raise LatentwatchError(
                        f"{label} must have shape {expected_shape}, like earlier arrays, got {shapes[0]}."
                    )
                sample = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-2)
                if masks is not None:
                    sample = _apply_mask(sample, masks[index], index)
                self._check_finite(label, sample)
                yield index, sample

    def _iterate_rows(self, name: str, source: Any) -> Iterator[Any]:
        source = _load_npy(name, source) if isinstance(source, str | Path) else source
        if not isinstance(source, Iterable) or getattr(source, "ndim", 1) == 0:
            raise LatentwatchError(
                f"{name} must be an array or a list of arrays, got {type(source).__name__}."
            )
        if hasattr(source, "columns"):  # iterating over a DataFrame gives its column names
            source = np.asarray(source)
        expected = f"{name} must have one row for each of the {self.sample_count:,} samples"
        if isinstance(source, Sized) and len(source) != self.sample_count:
            shape = f" (shape {tuple(source.shape)})" if hasattr(source, "shape") else ""
            raise LatentwatchError(f"{expected}, got {len(source):,}{shape}.")
        row_count = 0
        for row_count, row in enumerate(source, 1):
            if row_count > self.sample_count:
                raise LatentwatchError(f"{expected}, got more.")
            yield row
        if row_count < self.sample_count:
            raise LatentwatchError(f"{expected}, got {row_count:,}.")

    def _check_finite(self, label: str, sample: Array) -> None:
        if not (is_finite := np.isfinite(sample)).all():
            position = tuple(np.argwhere(~is_finite)[0].tolist())
            raise LatentwatchError(
                f"{label} must be finite, got {sample[position]} at layer {self.layers[position[-2]]}, "
                f"dimension {position[-1]}. If float16 overflowed, capture in bfloat16 or float32."
            )


def _load_npy(name: str, path: str | Path) -> Any:
    try:
        return npy_format.open_memmap(Path(path).expanduser(), mode="r")
    except (OSError, ValueError) as error:
        raise LatentwatchError(
            f"{name} must be a .npy file of numbers; cannot read {path}: {error}"
        ) from error


def _to_numpy(value: Any) -> np.ndarray:
    """Convert a torch tensor on any device without importing torch. NumPy has no bfloat16."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return np.asarray(value)


def _to_float32(label: str, value: Any) -> Array:
    try:
        array = _to_numpy(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise LatentwatchError(f"{label} must be a rectangular array of numbers ({error}).") from error
    # Integers are refused because they are token ids, or the raw bits of bfloat16 values.
    if "float" not in array.dtype.name:
        raise LatentwatchError(f"{label} must be float16, bfloat16, float32 or float64, got {array.dtype}.")
    with np.errstate(over="ignore"):  # an overflow is reported as a non-finite value
        return array.astype(np.float32, copy=False)


def _add_layer_axis(label: str, array: Array, layer_count: int, has_token_axis: bool) -> Array:
    """Return `array` as [(tokens,) layer_count, hidden_size]. A single layer needs no axis in the input."""
    rank = 2 + has_token_axis
    result = array[..., None, :] if layer_count == 1 and array.ndim == rank - 1 else array
    if result.ndim != rank or result.shape[-2] != layer_count or not result.shape[-1]:
        tokens = "tokens, " if has_token_axis else ""
        expected = f"({tokens}{layer_count}, hidden_size)"
        expected += f" or ({tokens}hidden_size)" if layer_count == 1 else ""
        remedy = "" if has_token_axis else " Pass per-token activations as token_residuals."
        raise LatentwatchError(
            f"{label} must have shape {expected}, as len(layers) is {layer_count}, got {array.shape}.{remedy}"
        )
    return result


def _check_unpadded(token_residuals: Activations) -> None:
    """Padding that is read as tokens would corrupt the means, and leak each reply's length into them."""
    sources = token_residuals.values() if isinstance(token_residuals, Mapping) else [token_residuals]
    if any(isinstance(source, str | Path) or getattr(source, "ndim", 1) > 2 for source in sources):
        raise LatentwatchError(
            "token_residuals is one padded array, so mask is required: [samples, tokens], true at the "
            "reply's tokens. Or pass a list with an unpadded array for each sample."
        )


def _apply_mask(sample: Array, mask_row: Any, index: int) -> Array:
    mask = _to_numpy(mask_row)
    if mask.shape != sample.shape[:1]:
        raise LatentwatchError(
            f"mask[{index}] must have shape {sample.shape[:1]}, one value for each token, got {mask.shape}."
        )
    if (invalid := mask[~np.isin(mask, (0, 1))]).size:
        raise LatentwatchError(f"mask[{index}] must hold only booleans or 0 and 1, got {invalid[0]}.")
    return sample[mask.astype(bool)]


class _NpyAppender:
    """Appends rows to a `.npy` file. NumPy pads the header so that it can be rewritten with more rows."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.shape: tuple[int, ...] = ()

    def append(self, rows: Array) -> None:
        if not self.shape:
            self.shape = (0, *rows.shape[1:])
            self.write_header()
        self._file.write(rows.astype("<f4", copy=False).tobytes())
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def write_header(self) -> None:
        self._file.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": self.shape}
        npy_format.write_array_header_1_0(self._file, header)


@contextmanager
def _open_npy(path: Path) -> Iterator[_NpyAppender]:
    with path.open("xb") as file:
        appender = _NpyAppender(file)
        yield appender
        appender.write_header()
