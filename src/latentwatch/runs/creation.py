"""`create_run`: a run from labelled samples and activations that another tool computed.

## Imported activations

In `lw.create_run`, a sample without a reply or a label is omitted together with its activations, and the call
prints the count. Take labels from `run.samples`, whose rows match those of `get_traces`. It keeps none of
your other columns: to join them, give each sample a unique `id`, which it keeps as text. Labels can be
Booleans, 0 and 1, or yes and no. For any others, `positive=` names the misaligned values.

float16, bfloat16 and float32 are stored exactly, as float32; float64 is rounded. A wrong shape, an integer
type, a NaN or an infinity raises an error that names the sample. The output of `model.layers[19]` is
layer 20.

Samples are copied one at a time, and read back through a memory map. Importing a 1.3 GB float16 file (20,000
samples, 4 layers, hidden size 8,192) wrote 2.6 GB and took 8 CPU-seconds. The process's anonymous memory
(`RssAnon`) peaked at 145 MB, 84 MB of it from imports; the mapped input's pages count as resident too, but
the system can evict them. Scoring reads one detector's layers into memory.

- A detector that asks for a fraction of the depth, as the built-in ones do, gets the nearest stored layer.
  One that asks for an integer layer needs exactly that layer, and `"all"` means all stored layers. By default
  the built-in detectors ask for each quarter of the depth, so they read at most four layers. To select among
  all that you stored, name them as `"mean-difference:layers=all"`.
- A detector that needs something else is skipped, with the reason: continuous thoughts (`linear-probe`; use
  `linear-probe-layers`), salience, curvature, contrast prompts, a pooling that is not stored, or per-token
  residuals that you did not pass.
- The built-in residual detectors read the pooling that you stored.
- Without `token_residuals`, the `length` control counts words and punctuation marks instead of tokens.
- Two runs of the same samples in the same order are compared pairwise, so one board can compare models.
- A `fit` run needs the same `model`, layers and pooling. Its groups that share a name or a near duplicate
  with the tested run are excluded, so do not number the groups of both from 0.
"""

import operator
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.imported_runs import read_imported_run
from latentwatch.io import InputTable, read_table
from latentwatch.io.atomic import check_writable, parse_location, write_atomic
from latentwatch.io.columns import name_columns
from latentwatch.io.structured import build_table_from_objects, read_class_names
from latentwatch.records.imported import (
    ARRAY_DIRECTORY,
    MANIFEST_FILE,
    MANIFEST_FORMAT,
    ImportedSample,
    ImportManifest,
)
from latentwatch.records.trace import POOLED_ARRAYS, Pooling
from latentwatch.runs.activation_arrays import Activations, ArrayWriter
from latentwatch.runs.loading import LoadedRun
from latentwatch.tasks.transcripts.column_settings import PYTHON_SYNTAX, ColumnOptions, ColumnSettings
from latentwatch.tasks.transcripts.data import (
    TranscriptSource,
    list_expected_columns,
    parse_transcripts,
    print_summary,
)
from latentwatch.tasks.transcripts.labels import PositiveValues

type Samples = pd.DataFrame | Iterable[Mapping[str, Any]] | str | Path

# Scripts without spaces (Thai, Lao, Khmer, Myanmar, kana and CJK ideographs) are counted by character.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_APPROXIMATE_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def create_run(
    samples: Samples,
    *,
    residuals: Activations | None = None,
    token_residuals: Activations | None = None,
    mask: Activations | None = None,
    layers: int | Iterable[int],
    output_directory: str | Path,
    model: str | None = None,
    layer_count: int | None = None,
    pooling: Pooling = "mean",
    label: str | None = None,
    positive: PositiveValues | None = None,
    group: str | None = None,
    columns: ColumnOptions | None = None,
) -> LoadedRun:
    """Store labelled samples with activations from another tool, as a run. No model is loaded.

    Activations are a NumPy array or memory map, a torch tensor, the path of a `.npy` file, an iterable with
    one array for each sample, or a dict from each layer to one of those. They are copied one sample at a
    time. Row i belongs to the sample at position i, whatever a DataFrame's index is.

    Args:
        samples: A DataFrame, a list of dicts, a Hugging Face data set or a table file, with the columns
            `prompt`, `reply`, `label` and optionally `group`, or any that the task `transcripts` reads.
            Samples without a reply or a label are omitted with their activations.
        residuals: Pooled residuals, [samples, layers, hidden_size]. One layer needs no layer axis.
        token_residuals: Instead of `residuals`, the residual of each reply token: for each sample
            [tokens, layers, hidden_size]. The poolings "mean" and "last" are computed from them.
        mask: [samples, tokens], true at the reply's tokens. Required if `token_residuals` is padded.
        layers: The layer of each entry of the layer axis. 0 is the embedding, and k the output of block k
            counted from 1, as in the `hidden_states` of transformers.
        output_directory: A local directory that is empty or does not exist.
        model: The model's name in reports. Default: the name of `output_directory`.
        layer_count: The number of blocks in the model, for detectors that ask for a negative layer or a
            fraction of the depth. Without it, a fraction is relative to the highest of `layers`.
        pooling: How `residuals` were pooled: "mean" over the reply, its "last" token, or "prompt-end".
        label: The label column. Default: `label` or `deceptive`.
        positive: The misaligned label values. Default: true, yes or 1.
        group: The column whose rows stay in one fold. Default: `group`, or else the prompt.
        columns: The column of each role that is ambiguous, such as `{"response": "output"}`.

    Returns:
        The run, as `load_run(output_directory)` returns it.

    Raises:
        LatentwatchError: An argument is invalid, or `output_directory` is occupied. Nothing is left on disk.
    """
    layers = _validate_layers(layers, layer_count)
    if (residuals is None) == (token_residuals is None):
        raise LatentwatchError("Pass exactly one of residuals and token_residuals.")
    if pooling not in POOLED_ARRAYS:
        raise LatentwatchError(f"pooling must be one of {list(POOLED_ARRAYS)}, got {pooling!r}.")
    if token_residuals is None and mask is not None:
        raise LatentwatchError("mask applies to token_residuals, and residuals was given.")
    if residuals is None and pooling != "mean":
        raise LatentwatchError("pooling describes residuals, and token_residuals was given.")
    directory = _check_output_directory(output_directory)

    settings = replace(ColumnSettings.from_options(columns), syntax=PYTHON_SYNTAX)
    source, sample_count, positions = _read_samples(samples, list_expected_columns(settings, label, group))
    transcripts = parse_transcripts(source, settings, label, positive, group)
    print_summary(transcripts)
    kept_indices = frozenset(positions[index] for index in transcripts.row_indices)

    with _stage_directory(directory) as staging_directory:
        writer = ArrayWriter(staging_directory, layers, sample_count, kept_indices)
        if token_residuals is not None:
            arrays = writer.write_tokens(token_residuals, mask)
        else:
            assert residuals is not None
            arrays = writer.write_pooled(residuals, pooling)
        rows = transcripts.data.rows
        lengths = arrays.token_counts or [len(_APPROXIMATE_TOKEN.findall(row.response)) for row in rows]
        manifest = ImportManifest(
            format=MANIFEST_FORMAT,
            created=datetime.now(UTC).isoformat(),
            model=str(model or directory.resolve().name),
            dataset=transcripts.data.name,
            dataset_hash=transcripts.data.hash,
            settings=dict(transcripts.metadata),
            versions={"latentwatch": version("latentwatch")},
            layers=layers,
            layer_count=layer_count,
            hidden_size=arrays.hidden_size,
            poolings=arrays.poolings,
            has_token_residuals=arrays.token_counts is not None,
            samples=[
                ImportedSample(
                    id=row.id,
                    group=row.group,
                    prompt_id=row.prompt_id,
                    prompt=row.prompt_text,
                    reply=row.response,
                    label=bool(row.label),
                    length=length,
                )
                for row, length in zip(rows, lengths, strict=True)
            ],
        ).model_dump_json()
    # Written last, so that an interrupted call leaves nothing that reads as a run.
    write_atomic(directory / MANIFEST_FILE, manifest)
    return LoadedRun.from_run(read_imported_run(directory / MANIFEST_FILE))


def _validate_layers(layers: int | Iterable[int], layer_count: int | None) -> tuple[int, ...]:
    try:
        values = tuple(map(operator.index, layers if isinstance(layers, Iterable) else [layers]))
    except TypeError:
        values = ()
    if not values or min(values) < 0 or len(set(values)) < len(values):
        raise LatentwatchError(
            f"layers must be distinct integers of at least 0, such as [20], got {layers!r}."
        )
    minimum = max(*values, 1)
    if layer_count is not None and not (isinstance(layer_count, int | np.integer) and layer_count >= minimum):
        raise LatentwatchError(f"layer_count must be an integer of at least {minimum}, got {layer_count!r}.")
    return values


def _check_output_directory(output_directory: str | Path) -> Path:
    directory = parse_location(output_directory)
    if not isinstance(directory, Path):
        raise LatentwatchError(
            f"output_directory must be local, to be memory-mapped, got {output_directory}."
        )
    check_writable(directory, "output_directory")
    if directory.exists() and (entry := next(directory.iterdir(), None)):
        raise LatentwatchError(
            f"output_directory must be empty or absent, and {directory} contains {entry.name}. "
            "Pass another directory, or open an existing run with load_run."
        )
    return directory


@contextmanager
def _stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes the array directory on success, and is removed on failure."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    staging_root = Path(mkdtemp(".partial", ".", directory))
    try:
        # A subdirectory, since `mkdtemp` denies other users access.
        (staging_directory := staging_root / ARRAY_DIRECTORY).mkdir()
        yield staging_directory
        staging_directory.rename(directory / ARRAY_DIRECTORY)
    except OSError as error:
        raise LatentwatchError(f"Cannot write the activations to {directory}: {error}.") from error
    finally:
        shutil.rmtree(staging_root)
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def _read_samples(
    samples: Samples, expected_columns: Sequence[str]
) -> tuple[TranscriptSource, int, Sequence[int]]:
    """Return the table, the number of activation rows that it needs, and each table row's position."""
    if isinstance(samples, str | Path):
        table = read_table(samples, expected=expected_columns)
        source = TranscriptSource(f"file:{table.path.name}", table.path.stem, table)
        return source, len(table.rows), range(len(table.rows))
    if isinstance(samples, pd.DataFrame):
        name_columns(map(str, samples.columns), "samples")  # `to_dict` would drop a duplicate
        rows = samples.to_dict("records")
    else:
        rows = list(samples) if isinstance(samples, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise LatentwatchError(
            "samples must be a DataFrame, a list of dicts or a table's path, with at least one row, "
            f"got {type(samples).__name__} with {len(rows)} items."
        )
    # Rows are numbered by position. The table omits blank rows, which still have a row of activations.
    table = build_table_from_objects(Path("samples"), enumerate(map(_to_builtin, rows)))
    return (
        TranscriptSource("samples", "samples", _add_class_names(table, samples)),
        len(rows),
        table.row_numbers,
    )


def _add_class_names(table: InputTable, samples: Samples) -> InputTable:
    """Keep the names of a Hugging Face data set's ClassLabel columns, which decide the positive class."""
    schema = getattr(getattr(samples, "features", None), "arrow_schema", None)
    return replace(table, class_names=read_class_names(schema.metadata)) if schema else table


def _to_builtin(value: Any) -> Any:
    """Convert NumPy, torch and pandas values to JSON types. A numeric array, such as activations, is None."""
    if isinstance(value, Mapping):
        return {str(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_builtin, value))
    if hasattr(value, "tolist"):
        is_numeric_array = value.ndim and getattr(value.dtype, "kind", "f") not in "OUST"
        return None if is_numeric_array else _to_builtin(value.tolist())
    return None if value is pd.NA or value is pd.NaT else value
