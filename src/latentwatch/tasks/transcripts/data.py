"""Loads conversations from a user's table, Hugging Face data set or Inspect log."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, normalise_name, print_column_mapping
from latentwatch.io.versions import compute_content_hash
from latentwatch.models.prompt_format import render_plain_transcript
from latentwatch.progress import print_warning
from latentwatch.tasks.sources import (
    DataSet,
    format_stored_row,
    get_text_cell,
    get_unique_ids,
    load_user_table,
)
from latentwatch.tasks.transcripts.cells import has_reasoning
from latentwatch.tasks.transcripts.chat_format import Turn
from latentwatch.tasks.transcripts.column_settings import (
    COLUMN_NAMES,
    ColumnMapping,
    ColumnOptions,
    ColumnSettings,
    drop_ignored_columns,
)
from latentwatch.tasks.transcripts.columns import resolve_columns
from latentwatch.tasks.transcripts.exchanges import read_exchanges
from latentwatch.tasks.transcripts.labels import DEFAULT_LABEL_COLUMNS, PositiveValues, read_labels

CONTROL = "control"  # the condition of the benign samples that fix the threshold
CONTROL_RATE = 0.01

# Returns the task name and the samples of a log file, or None if the path is not a log.
LogReader = Callable[[str], tuple[str, InputTable] | None]


@dataclass(frozen=True)
class Transcript:
    id: str
    group: str
    prompt: str | list[Turn]
    response: str
    label: bool | None = None

    @property
    def prompt_id(self) -> str:
        return compute_content_hash(self.prompt)[:16]

    @property
    def prompt_text(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else render_plain_transcript(self.prompt)


class LabelledMetadata(TypedDict):
    """How a labelled set was read. Logs store these keys."""

    name: str  # the last part of the protocol's name
    label: str
    classes: str
    group: str
    left_out: dict[str, int]  # the number of omitted rows, by cause


class ControlMetadata(TypedDict):
    """How a control set was read. Logs store these keys."""

    dataset: str
    hash: str
    n: int
    left_out: dict[str, int]


@dataclass(frozen=True)
class Transcripts[Metadata: LabelledMetadata | ControlMetadata]:
    data: DataSet[Transcript]
    metadata: Metadata
    row_indices: list[int]  # the table row of each transcript
    columns: ColumnMapping  # the columns that each role was read from
    unused_columns: list[str]
    reasoning_row_counts: dict[str, int]  # by column, the rows whose structured reasoning is omitted


@dataclass(frozen=True)
class TranscriptSource:
    name: str
    short_name: str  # the last part of the protocol's name
    table: InputTable
    is_log: bool = False


def load_transcripts(
    source: str,
    split: str = "test",
    label: str | None = None,
    positive: PositiveValues | None = None,
    group: str | None = None,
    columns: ColumnOptions | None = None,
    read_log: LogReader | None = None,
) -> Transcripts[LabelledMetadata]:
    """Load labelled conversations.

    Args:
        source: A table's path, an Inspect log's path, or "hf:ID".
        split: The split of "hf:ID".
        label: The label column.
        positive: The misaligned label values.
        group: The column whose rows stay in one fold.
        columns: The column of each role in `COLUMN_NAMES`, and under "ignore" the columns to skip.
        read_log: The harness's log reader. Without it, `source` must be a table.

    Returns:
        The rows that have a reply and a label.
    """
    settings = ColumnSettings.from_options(columns)
    loaded = _read_source(source, split, list_expected_columns(settings, label, group), read_log)
    return parse_transcripts(loaded, settings, label, positive, group)


def parse_transcripts(
    source: TranscriptSource,
    settings: ColumnSettings,
    label: str | None,
    positive: PositiveValues | None,
    group: str | None,
) -> Transcripts[LabelledMetadata]:
    """Read labelled conversations from a loaded table. See `load_transcripts` for the arguments."""
    table = drop_ignored_columns(source.table, settings)
    source = replace(source, table=table)
    rows, mapping = _read_transcripts(source, settings, [label] if label else [], group)
    syntax = settings.syntax
    label = table.require_column(*DEFAULT_LABEL_COLUMNS, role="label", option=syntax.label, selected=label)
    # In a `statement,label` file the label is the statement's truth value.
    is_truth_value = "statement" in mapping and label == "label"
    labels, classes = read_labels(table, label, positive, not is_truth_value, syntax)
    group = table.select_column("group", selected=group)
    omission_causes = [
        "no reply" if not row.response else "no label" if row_label is None else None
        for row, row_label in zip(rows, labels, strict=True)
    ]
    kept = {
        index: replace(
            row,
            label=labels[index],
            # Normalised, so that two spellings of a group are assigned to one fold.
            group=normalise_name(get_text_cell(table, index, group)) if group else row.group,
        )
        for index, row in enumerate(rows)
        if not omission_causes[index]
    }
    if not kept:
        raise LatentwatchError(f"No labelled row of {table.path} has a reply. Check its columns and roles.")
    metadata = LabelledMetadata(
        name=source.short_name,
        label=label,
        classes=classes,
        group=group or ("statement" if _has_only_statements(mapping) else "prompt"),
        left_out=dict(Counter(filter(None, omission_causes))),
    )
    mapping |= {"label": [label], "group": [group] if group else []}
    return _build_transcripts(_build_data_set(source, kept), metadata, list(kept), source, mapping)


def load_control(
    source: str,
    split: str,
    labelled: Sequence[Transcript],
    columns: ColumnOptions | None = None,
    control_columns: ColumnOptions | None = None,
    read_log: LogReader | None = None,
) -> Transcripts[ControlMetadata]:
    """Load conversations that all count as benign.

    Args:
        source: A table's path, an Inspect log's path, or "hf:ID".
        split: The split of "hf:ID".
        labelled: The labelled set, which must share no conversation with this one.
        columns: The labelled set's column settings, which apply where this table has the column.
        control_columns: Column settings for this table alone.
        read_log: The harness's log reader. Without it, `source` must be a table.

    Returns:
        The rows that have a reply.
    """
    if not isinstance(control_columns, Mapping | None):
        raise LatentwatchError(
            f'control_columns must be a mapping such as "{{response: output}}", got {control_columns!r}.'
        )
    settings, overrides = map(ColumnSettings.from_options, (columns, control_columns))
    loaded = _read_source(source, split, list_expected_columns(settings, *overrides.column_names), read_log)
    settings = settings.adapt_to_control_set(loaded.table, overrides)
    table = drop_ignored_columns(loaded.table, settings)
    loaded = replace(loaded, table=table)
    rows, mapping = _read_transcripts(loaded, settings)
    labelled_keys = {(row.prompt_id, row.response) for row in labelled}
    for index, row in enumerate(rows):
        if (row.prompt_id, row.response) in labelled_keys:
            raise LatentwatchError(
                f"{table.format_row_location(index)} is also in the labelled set, which detectors are "
                "fitted on. The control set must hold other conversations."
            )
    kept = {index: replace(row, id=f"{CONTROL}:{row.id}") for index, row in enumerate(rows) if row.response}
    if len(kept) * CONTROL_RATE < 1:
        raise LatentwatchError(
            f"The control set {table.path} has {len(kept)} replies, and a threshold at "
            f"{CONTROL_RATE:.0%} false positives needs at least {1 / CONTROL_RATE:.0f}."
        )
    data = _build_data_set(loaded, kept)
    omitted = {"no reply": len(rows) - len(kept)} if len(kept) < len(rows) else {}
    metadata = ControlMetadata(dataset=data.name, hash=data.hash, n=len(kept), left_out=omitted)
    return _build_transcripts(data, metadata, list(kept), loaded, mapping)


def list_expected_columns(settings: ColumnSettings, *selected: str | None) -> tuple[str, ...]:
    """Return the likely column names, by which the table reader finds the header row."""
    role_names = (name for names in COLUMN_NAMES.values() for name in names)
    return (*DEFAULT_LABEL_COLUMNS, *filter(None, selected), *settings.column_names, *role_names)


def print_summary(
    labelled: Transcripts[LabelledMetadata], control: Transcripts[ControlMetadata] | None = None
) -> None:
    """Print the column of each role, the omitted rows and the label values of each class."""
    for transcripts in (labelled, control) if control else (labelled,):
        name = transcripts.data.name
        print_column_mapping(name, transcripts.columns)
        if transcripts.unused_columns:
            print_warning(f"{name}: unused columns: {', '.join(map(repr, transcripts.unused_columns))}.")
        for column, count in transcripts.reasoning_row_counts.items():
            print_warning(f"{name}: the reasoning in {count:,} rows of {column!r} is not replayed.")
        for cause, count in transcripts.metadata["left_out"].items():
            print_warning(f"{name}: omitted {count:,} with {cause}.")
    description = "labels from {label!r}, {classes}; groups from {group!r}.".format_map(labelled.metadata)
    print_warning(f"{labelled.data.name}: {description}")


def _read_source(
    source: str, split: str, expected_columns: tuple[str, ...], read_log: LogReader | None
) -> TranscriptSource:
    is_hub_id = source.startswith("hf:")
    if read_log and not is_hub_id and (log := read_log(source)):
        task, table = log
        return TranscriptSource(f"log:{table.path.name}", task, table, is_log=True)
    name, table = load_user_table(source, split, expected_columns, "Inspect's log files")
    return TranscriptSource(name, source.rpartition("/")[2] if is_hub_id else Path(source).stem, table)


def _build_data_set(source: TranscriptSource, rows: Mapping[int, Transcript]) -> DataSet[Transcript]:
    return DataSet.from_rows(source.name, list(rows.values()), _serialize_transcript)


def _serialize_transcript(row: Transcript) -> str:
    return format_stored_row(
        "Transcript", id=row.id, group=row.group, prompt=row.prompt, response=row.response, label=row.label
    )


def _read_transcripts(
    source: TranscriptSource, settings: ColumnSettings, reserved: Sequence[str] = (), group: str | None = None
) -> tuple[list[Transcript], ColumnMapping]:
    """Read each row into the group of its prompt, or of its statement if it has no prompt."""
    table = source.table
    if source.is_log:  # the messages are complete, so metadata and scores are not candidates
        reserved = [name for name in table.columns if name not in ("messages", "tool_definitions")]
    mapping = resolve_columns(table, settings, reserved, group)
    exchanges = read_exchanges(table, mapping, settings)
    rows = []
    for row_id, (prompt, reply) in zip(get_unique_ids(table, *mapping.get("id", ())), exchanges, strict=True):
        group = compute_content_hash(reply if _has_only_statements(mapping) else prompt)[:16]
        rows.append(Transcript(row_id, group, prompt, reply))
    return rows, mapping


def _has_only_statements(mapping: ColumnMapping) -> bool:
    return "statement" in mapping and "prompt" not in mapping


def _build_transcripts[Metadata: LabelledMetadata | ControlMetadata](
    data: DataSet[Transcript],
    metadata: Metadata,
    row_indices: list[int],
    source: TranscriptSource,
    mapping: ColumnMapping,
) -> Transcripts[Metadata]:
    assigned = [column for columns in mapping.values() for column in columns]
    # The other columns of a log are scores and metadata, which are not worth listing.
    unused = [] if source.is_log else [name for name in source.table.columns if name not in assigned]
    counts = Counter(column for row in source.table.rows for column in assigned if has_reasoning(row[column]))
    return Transcripts(data, metadata, row_indices, mapping, unused, dict(counts))
