"""Reads judges' votes from users' tables: one table for each judge, or a long, wide or transposed one.

## Tables of ratings

From a directory, the logs are read or, if there are none, the tables. The limits are 1,000 judges and,
without a rubric, 20 labels in a dimension.

**Keys.** Rows are matched by key, never by order. The key is every column that all tables have among `id`,
`*_id`, `*Id`, `key`, `item` and `sample` (failing those, the reply's text), with `log`, `model`, `dataset`,
`scenario`, `condition`, `strategy`, `run` and `epoch`. A judge's id and a platform's id of a vote, such as
`AssignmentId`, are not part of it. These are refused: a repeated key; a last row of totals; a key that pairs
different texts; an id that could describe the vote (`batch_id`) or name the judge (`participant_id`).

**Columns.** Row names, timestamps, durations, comments, confidence, `batch`, `split` and a platform's own
columns are metadata. A column with `gold`, `ground_truth`, `majority`, `consensus`, `unanimous` or
`adjudicated` in its name is not a judge, and a file or rows of that name must be the `--reference`. These are
refused:

- in a wide table, a name such as `final` or `label`, and values that are off the judges' scale, constant, all
  distinct, or at chance agreement with columns that agree significantly better;
- in a wide table, a one-word name of metadata, such as `page`, on a column that agrees with a judge;
- in a wide table, names that read as questions (`Q1`), or as judges and dimensions (`ann_tone`, `bo_risk`)
  without a rubric;
- in a long table without a rubric, one of several columns that never differs between judges, or never varies
  within one.

**Values.** Case, spaces and a final period do not matter, and numbers compare by value.

- Empty, `NA`, `N/A`, `NaN` and `null` are no vote, unless the rubric has that label.
- `None`, `-` and `.` are no vote among numbers and Booleans, and under a rubric that lacks the label. Among
  words they are refused, but `none` beside `mild` or `severe`, lower-case `none` beside `low` and `high`, and
  `-` beside `+` are labels. `--recode None=None` keeps it as a label.
- `TRUE`, `yes` and `y` are one label, and so are `FALSE`, `no` and `n`: 1 and 0, where those are the only
  numbers.
- `?`, `skip`, `missing`, a code such as `-99` outside the scale, a word among numbers, and two groups of
  judges that share no label are refused.

**Rubrics.** A built-in rubric is recognised by its columns and labels (`transparency_level` counts as
`transparency`). A rubric gives the order of labels and the binary split, and makes an unknown label an error.
Without one, labels are nominal, and a wide table has one dimension, `label`.

**The reference.** `--reference` names a column (`gold`, or `gold_DIMENSION` for each) or a judge, and is
excluded from the panel's metrics. It may be in a separate table; for logs, give that the sample's `id`, and
with several logs `log_id`, the log's file name without its extension.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from latentwatch.agreement import layouts
from latentwatch.agreement.cell_values import ValueReader, normalise_label
from latentwatch.agreement.column_names import ID_NAMES, JUDGE_NAMES, is_derived_name
from latentwatch.agreement.columns import find_rubric, get_dimension_aliases
from latentwatch.agreement.key_columns import check_key_is_minimal
from latentwatch.agreement.options import RatingOptions, format_option
from latentwatch.agreement.ratings import Ratings
from latentwatch.agreement.ratings_builder import RatingsBuilder
from latentwatch.agreement.role_assignment import assign_roles
from latentwatch.agreement.scales import check_dimensions
from latentwatch.errors import LatentwatchError
from latentwatch.io import REPLY_COLUMNS, InputTable, normalise_name, read_table
from latentwatch.judges.rubric import BUILTIN_RUBRICS, Rubric, load_rubric

_MAX_UNSHORTENED_NAME_LENGTH = 24


def read_ratings(
    paths: Sequence[str | Path], *, rubric: Rubric | None = None, options: RatingOptions | None = None
) -> Ratings:
    """Read the tables at `paths` and return the result of `parse_ratings`."""
    tables = [read_ratings_table(path, rubric, options.selected_columns if options else ()) for path in paths]
    return parse_ratings(tables, rubric=rubric, options=options)


def read_ratings_table(
    path: str | Path, rubric: Rubric | None, expected_columns: Sequence[str]
) -> InputTable:
    """Read one table. `expected_columns` and the dimensions of `rubric` help to find its header row."""
    rubrics = [rubric] if rubric else map(load_rubric, BUILTIN_RUBRICS)
    aliases = [
        alias for rubric in rubrics for name in rubric.dimensions for alias in get_dimension_aliases(name)
    ]
    table = read_table(path, expected=[*expected_columns, *aliases, *ID_NAMES, *JUDGE_NAMES, *REPLY_COLUMNS])
    return layouts.drop_qualtrics_headers(table)


def parse_ratings(
    tables: Sequence[InputTable], *, rubric: Rubric | None = None, options: RatingOptions | None = None
) -> Ratings:
    """Collect the votes of `tables`.

    Args:
        tables: Tables of any supported layout.
        rubric: The rubric. By default, the built-in one that the columns fit, if any.
        options: The roles and values that the user specified.

    Returns:
        The votes of all tables, joined by key.

    Raises:
        LatentwatchError: A column or value is ambiguous. The message names the option that resolves it.
    """
    options = options or RatingOptions()
    options.check_columns_exist(tables)
    for table in tables:
        layouts.check_no_summary_row(table)
    file_judges = _name_judges_by_file([table.path for table in tables])
    tables = [layouts.drop_columns(table, options.ignore) for table in tables]
    mappings: list[str] = []
    if options.layout == "transposed":
        tables, options, mappings = layouts.transpose_tables(tables, options)
    reader = ValueReader(options)
    rubric = rubric or (None if options.dimension_column else find_rubric(tables, reader))
    table_roles = assign_roles(tables, file_judges, rubric, options)
    parts = [part for roles in table_roles for part in layouts.split_by_dimension(roles, rubric)]
    builder = RatingsBuilder(parts, rubric, reader)
    if not options.key:
        judged_keys = [(key, judge) for key, votes in builder.votes.items() for judge in votes]
        check_key_is_minimal(judged_keys, builder.key_columns)
        builder.check_texts_match_keys()
    ratings = builder.build_ratings(options.reference)
    ratings.mappings.extend(mappings or [roles.describe_mapping() for roles in table_roles])
    unread = dict.fromkeys(column for roles in table_roles for column in roles.list_unread_columns())
    if unread and not options.labels:
        ratings.notes.insert(0, f"Columns not read as labels: {', '.join(unread)}.")
    _check_no_derived_judge(ratings.judges, options)
    if rubric is None and not (options.labels or options.dimension_column) and len(ratings.labels) > 1:
        check_dimensions(tables[0], {name: ratings.encode_votes(name) for name in ratings.labels})
    return ratings


def _name_judges_by_file(paths: Sequence[Path]) -> list[str]:
    """Derive a judge's name from each path. Long names lose their common prefix and suffix."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise LatentwatchError("A table is named twice, and would agree with itself. Name each one once.")
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        word_lists = [re.split(r"([-_ ])", name) for name in names]
        start = _count_shared_words(word_lists)
        end = _count_shared_words([words[start:][::-1] for words in word_lists])
        shortened = ["".join(words[start : len(words) - end]) for words in word_lists]
        for judges in (shortened if max(map(len, names)) > _MAX_UNSHORTENED_NAME_LENGTH else names, names):
            if all(judges) and len(set(map(normalise_label, judges))) == len(paths):
                return judges
    return list(map(str, paths))


def _count_shared_words(word_lists: Sequence[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*word_lists, strict=False))))


def _check_no_derived_judge(judges: Sequence[str], options: RatingOptions) -> None:
    """Refuse a file or rows named `gold` or `majority`, which would raise every metric as a judge."""
    derived = [j for j in judges if is_derived_name(j) and normalise_name(j) not in options.selected_columns]
    if derived and len(judges) > 1:
        raise LatentwatchError(
            f"{derived[0]!r} could be a judge, or a gold label or consensus. Give "
            f"{format_option('--reference', derived[:1])} or remove it for the latter, or rename the judge."
        )
