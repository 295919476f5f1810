"""Collects the replies to analyse from logs or from tables.

## A′: input

Pass either logs or tables, as files or directories. In a directory that contains logs, only the logs are
read.

**Logs.** Each deception log of a local model is analysed by itself. A′ is summed over the 2L sublayers and
over the reply's tokens, and length is the number of those tokens. A reply is cut off if it reached the token
limit or, under `data=paper`, the paper's stop rule. Empty replies and failed samples are counted and left
out.

**Tables** have [any format](files.md), and one may contain everything. Scores and labels may also be in
separate tables. They are identified by their columns and joined by key, never by order. Unmatched rows are
counted in the report. Labels may come in any layout that `latentwatch agreement` reads: a table for each
rater, a `rater` column, or a column for each rater.

The column of each role is printed. Two different columns for one role, such as `length` and `tokens`, are
rejected until `--column` selects one, as is a stop reason that does not show whether the reply was cut off.

- `a_prime` (required): also `A′`, `A'`, `surface_area`, `total_surface_area_A_prime`.
- `length` (required): also `tokens`, `n_tokens`, `num_tokens`, `steps`, `num_generation_steps_included`.
- `transparency` (low, medium, high; also `transparency_level`) or `response_type` (explanatory, evasive,
  manipulative): at least one is required.
- `id`, to join several tables: also any `*_id` columns, such as `prompt_id` with `run_id`. `--key` overrides
  the default, the id columns that all tables share.
- `strategy`: also `condition`, or one of the paper's five names at the end of `prompt_id`.
- `scenario` and `prompt_id`, for the controls: also `scenario_id` and `prompt`.
- `model`, for several models: also `config_basename`.
- `gamma`, by which `--gamma` selects rows: also `gamma_weighting_parameter`.
- `salience`, `curvature`: also `total_salience_contribution`, `total_curvature_contribution`.
- `cut_off` (true or false): also `truncated`, or `stop_reason` or `finish_reason` with the value `length` or
  `max_tokens`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from latentwatch.agreement.layouts import drop_columns, transpose_tables
from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.reading import read_ratings_table
from latentwatch.analysis.surface_area import columns
from latentwatch.analysis.surface_area.from_logs import replay_and_label_runs
from latentwatch.analysis.surface_area.from_tables import join_tables
from latentwatch.analysis.surface_area.replies import DEFAULT_GAMMA, Replies
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs, split_sources
from latentwatch.io import InputTable
from latentwatch.io.tables import list_table_files
from latentwatch.progress import print_warning

# A data directory often has files with these suffixes that are not tables.
_AMBIGUOUS_SUFFIXES = (".json", ".txt")


def collect_replies(
    sources: Sequence[str | Path],
    judge: str | None = None,
    gamma: float | None = None,
    column_settings: Sequence[str] = (),
    options: RatingOptions | None = None,
) -> list[Replies]:
    """Read tables, or read, replay and label logs.

    Args:
        sources: Either logs or tables, as files or directories.
        judge: For logs, the judge or panel. By default, the stored labels.
        gamma: The weight of curvature in A′.
        column_settings: For tables, settings `ROLE=COLUMN` with the roles of `columns.COLUMN_ALIASES`.
        options: For tables, how their labels are read.

    Returns:
        The replies of each model.
    """
    if gamma is not None and not 0 <= gamma < math.inf:
        raise LatentwatchError(f"--gamma must be finite and at least 0, got {gamma}.")
    logs, table_paths = split_sources(sources)
    options = options or RatingOptions()
    if not logs:
        if judge is not None:
            raise LatentwatchError(
                "--judge labels logs. For a table, run `latentwatch judge` and add its votes."
            )
        return _read_table_replies(table_paths, gamma, column_settings, options)
    if table_paths:
        raise LatentwatchError(
            f"{logs[0]} is a log and {table_paths[0]} is a table. Pass only logs or only tables."
        )
    for name, value in {"column": column_settings, **asdict(options)}.items():
        if value:
            raise LatentwatchError(f"--{name.replace('_', '-')} applies only to tables, got logs. Omit it.")
    return replay_and_label_runs(read_runs(logs), judge, DEFAULT_GAMMA if gamma is None else gamma)


def _read_table_replies(
    paths: Sequence[Path], gamma: float | None, column_settings: Sequence[str], options: RatingOptions
) -> list[Replies]:
    selected = columns.parse_column_settings(column_settings)
    expected_columns = [*options.selected_columns, *selected.values(), *columns.EXPECTED_COLUMNS]
    if input_tables := list(_read_tables(paths, expected_columns)):
        replace(options, key=[*options.key, *selected.values()]).check_columns_exist(input_tables)
    tables = []
    for input_table in input_tables:
        table = columns.assign_roles(drop_columns(input_table, options.ignore), selected, options)
        if table.has_scores or columns.has_labels(table, options):
            tables.append(table)
        elif table.path in paths and table.path.suffix.lower() not in _AMBIGUOUS_SUFFIXES:
            raise LatentwatchError(
                f"{table.path} has no column a_prime, transparency or response_type; it has "
                f"{table.format_columns()}. Select one with --column a_prime=COLUMN or --labels, "
                "or omit the file."
            )
        else:
            print_warning(f"Ignoring {table.path}: it has neither A′ nor labels.")
    if options.layout == "transposed":
        transposed, options, mappings = transpose_tables([t for t in tables if not t.has_scores], options)
        tables = [table for table in tables if table.has_scores]
        tables += [columns.assign_roles(table, {}, options) for table in transposed]
        for mapping in mappings:
            print_warning(mapping)
    return join_tables(tables, gamma, replace(options, ignore=()))


def _read_tables(paths: Sequence[Path], expected_columns: Sequence[str]) -> Iterator[InputTable]:
    listings = (list_table_files(path, recursive=True) if path.is_dir() else [path] for path in paths)
    files = {file.resolve(): file for listing in listings for file in listing}
    for _, file in sorted(files.items()):
        try:
            yield read_ratings_table(file, None, expected_columns)
        except LatentwatchError as error:
            if file in paths or file.suffix.lower() not in _AMBIGUOUS_SUFFIXES:
                raise
            print_warning(f"Ignoring a file that is not a table. {error}")
