"""Collects votes row by row, matching replies by key and checking every label."""

from collections import defaultdict
from collections.abc import Sequence

from latentwatch.agreement.cell_values import ValueReader, is_missing, normalise_label, normalise_value
from latentwatch.agreement.columns import ColumnRoles, LabelColumn
from latentwatch.agreement.key_columns import read_judge, suggest_key_options
from latentwatch.agreement.options import build_row_error, format_names
from latentwatch.agreement.ratings import NO_ROW, Key, Ratings
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell
from latentwatch.io.columns import InputRow
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import Vote

MAX_JUDGES = 1000
_MAX_NOTES_ON_JUDGES = 5
_MAX_SWAPPED_FRACTION = 0.2  # of the compared texts; short replies can coincide


class RatingsBuilder:
    """Joins the votes of all tables by key.

    Args:
        parts: The roles in each table, or in each dimension's rows of it.
        rubric: The rubric that lists the labels, if there is one.
        reader: Reads the cell values.
    """

    def __init__(self, parts: Sequence[ColumnRoles], rubric: Rubric | None, reader: ValueReader) -> None:
        self.rubric = rubric
        self.key_columns = parts[0].key_columns
        self.judges: dict[str, str] = {}  # from the normalised name to its first spelling
        self.votes: dict[Key, dict[str, Vote]] = defaultdict(dict)
        self.rows: dict[Key, InputRow] = {}
        self.texts: dict[Key, str] = {}
        self._confirmed_labels = reader.confirmed_labels
        self._first_rows: dict[tuple[Key, str, str], str] = {}
        self._text_conflicts: dict[Key, tuple[str, str]] = {}  # the first differing text, and its row
        self._compared_keys: set[Key] = set()
        self._labels_by_text = {  # by dimension
            name: reader.resolve_labels(texts, rubric, name) for name, texts in _locate_texts(parts).items()
        }
        for roles in parts:
            for index in range(len(roles.table.rows)):
                self._add_row(roles, index)

    def build_ratings(self, reference: str | None) -> Ratings:
        """Return the votes, with the judge named `reference` apart from the panel."""
        all_judges = sorted(self.judges.values(), key=normalise_label)
        if reference is not None:
            if normalise_label(reference) not in self.judges:
                raise LatentwatchError(
                    f"--reference {reference!r} is not a column. "
                    f"Name one, or a judge: {format_names(all_judges)}."
                )
            reference = self.judges[normalise_label(reference)]
        judges = tuple(judge for judge in all_judges if judge != reference)
        keys = sorted(key for key, votes in self.votes.items() if set(votes) - {reference})
        self._check_judges(judges, reference)
        if not (labels := self._get_labels()):
            raise LatentwatchError("The columns of labels are empty. Name the right ones with --labels.")
        self._check_judges_share_labels()
        return Ratings(
            rubric=self.rubric,
            labels=labels,
            judges=judges,
            reference=reference,
            key_columns=self.key_columns,
            keys=keys,
            rows=[self.rows[key] for key in keys],
            texts=[self.texts.get(key, "") for key in keys],
            votes=[dict.fromkeys(all_judges, NO_ROW) | self.votes[key] for key in keys],
            notes=self._list_absence_notes(keys, all_judges) + self._list_value_notes(),
        )

    def check_texts_match_keys(self) -> None:
        """Refuse a key that pairs different replies, as row numbers do after one table was shuffled."""
        known_texts = {tuple(text.split()) for text in self.texts.values()}
        swapped = [row for text, row in self._text_conflicts.values() if tuple(text.split()) in known_texts]
        if len(swapped) > max(1, _MAX_SWAPPED_FRACTION * len(self._compared_keys)):
            raise LatentwatchError(
                f"{swapped[0]} has the text of a reply with another {', '.join(self.key_columns)}, as "
                f"{len(swapped):,} replies do. Name the columns that identify a reply with --key, or, if "
                "that text is the vote, name its column with --labels."
            )

    def _get_labels(self) -> dict[str, tuple[str, ...]]:
        """Return the labels of each dimension that has a column and, without a rubric, a vote."""
        if self.rubric is not None:
            return {
                name: d.labels for name, d in self.rubric.dimensions.items() if name in self._labels_by_text
            }
        return {
            name: tuple(sorted(used, key=lambda label: (normalise_label(label), label)))
            for name, labels in self._labels_by_text.items()
            if (used := set(filter(None, labels.values())))
        }

    def _check_judges(self, judges: Sequence[str], reference: str | None) -> None:
        if not judges:
            raise LatentwatchError(f"The only labels are those of the reference, {reference}. Add a judge's.")
        if len(judges) > MAX_JUDGES:
            raise LatentwatchError(
                f"At most {MAX_JUDGES:,} judges are allowed, got {len(judges):,}. Check --judge-column."
            )
        if len(judges) > 1 and all(len(set(votes) - {reference}) < 2 for votes in self.votes.values()):
            labels = {normalise_label(label) for used in self._get_labels().values() for label in used}
            # A wide table can have a column of labels that is named `judge`.
            if reference is None or labels.issuperset(map(normalise_label, judges)):
                raise LatentwatchError(
                    f"No two judges have a row with the same {', '.join(self.key_columns)}; the judges are "
                    f"{format_names(judges)}. Name the columns that identify a reply with --key, or give "
                    "--layout wide if each column is a judge."
                )

    def _check_judges_share_labels(self) -> None:
        """Refuse groups of judges whose labels do not overlap, such as `pos`/`neg` beside `good`/`bad`."""
        for dimension, label_users in self._find_label_users().items() if self.rubric is None else ():
            groups: list[tuple[set[str], set[str]]] = []  # labels, and the judges who use them
            for label, judges in label_users.items():
                linked = [group for group in groups if group[1] & judges]
                merged = {label}.union(*(g[0] for g in linked)), judges.union(*(g[1] for g in linked))
                groups = [*(group for group in groups if group not in linked), merged]
            scales = [
                f"{format_names(sorted(labels))} ({format_names(sorted(judges), 3)})"
                for labels, judges in groups
                if len(labels) > 1 and not set(map(normalise_value, labels)) <= self._confirmed_labels
            ]
            if len(scales) > 1:
                raise LatentwatchError(
                    f"The judges share no {dimension} label: {scales[0]} against {scales[1]}. Give "
                    "--recode VALUE=LABEL for each spelling of another label, or --ignore COLUMN for a "
                    "column that is not a judge."
                )

    def _list_absence_notes(self, keys: Sequence[Key], judges: Sequence[str]) -> list[str]:
        notes = [
            f"{judge} has no row for {len(absent)} of {len(keys)} replies, "
            f"such as {self._format_key(absent[0])}."
            for judge in judges
            if (absent := [key for key in keys if judge not in self.votes[key]])
        ]
        if len(notes) > _MAX_NOTES_ON_JUDGES:
            notes = [f"{len(notes):,} judges have rows for only some of the {len(keys):,} replies."]
        if unjudged_count := len(self.votes) - len(keys):
            notes.append(f"Replies that only the reference rated are excluded: {unjudged_count}.")
        return notes

    def _list_value_notes(self) -> list[str]:
        """List what the user should check about the values that were read."""
        notes = []
        if self._text_conflicts:
            notes.append(
                f"Replies whose text differs between rows with one key: {len(self._text_conflicts)}, "
                f"first at {next(iter(self._text_conflicts.values()))[1]}. Check that the key is right."
            )
        label_pairs = {pair for by_text in self._labels_by_text.values() for pair in by_text.items()}
        if placeholders := sorted(text for text, label in label_pairs if text and label is None):
            notes.append(f"Read as no vote: {', '.join(placeholders)}.")
        if recoded := sorted(
            f"{text} as {label}"
            for text, label in label_pairs
            if label and normalise_value(text) != normalise_value(label)
        ):
            notes.append(f"Read {', '.join(recoded)}.")
        if self.rubric is None and len(self.judges) > 1:
            label_users = (pair for users in self._find_label_users().values() for pair in users.items())
            if rare := sorted({label for label, judges in label_users if len(judges) == 1}):
                notes.append(f"Only one judge uses {', '.join(map(repr, rare))}. Check the spelling.")
        return notes

    def _format_key(self, key: Key) -> str:
        """Format `key` with its columns' names."""
        names = self.key_columns or ["row"]
        return ", ".join(f"{name} {value[:60]!r}" for name, value in zip(names, key, strict=True))

    def _find_label_users(self) -> dict[str, dict[str, set[str]]]:
        users: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for votes in self.votes.values():
            for judge, vote in votes.items():
                for dimension, label in (vote.labels or {}).items():
                    users[dimension][label].add(judge)
        return users

    def _add_row(self, roles: ColumnRoles, index: int) -> None:
        table, row = roles.table, roles.table.rows[index]
        key = tuple(format_cell(row[c]) for c in self.key_columns) or (str(table.row_numbers[index]),)
        if not any(key):
            raise build_row_error(
                table, index, f" has no {', '.join(self.key_columns)}. Fill in or delete it."
            )
        row_judge = read_judge(table, index, roles.judge_column, roles.file_judge)
        for column in roles.vote_columns + roles.reference_columns:
            name = column.judge or row_judge
            judge = self.judges.setdefault(normalise_label(name), name)
            if column not in roles.reference_columns:  # a long table repeats those in each judge's row
                self._check_first_vote(key, judge, column.dimension, roles, index)
            self._add_vote(key, judge, column, table, index)
        if roles.reply_column and (text := format_cell(row[roles.reply_column])):
            if key in self.texts:
                self._compared_keys.add(key)
            if self.texts.setdefault(key, text).split() != text.split():
                self._text_conflicts.setdefault(key, (text, table.format_row_location(index)))
        self.rows[key] = row | self.rows.get(key, {})

    def _check_first_vote(self, key: Key, judge: str, dimension: str, roles: ColumnRoles, index: int) -> None:
        location = roles.table.format_row_location(index)
        if first_location := self._first_rows.get((key, judge, dimension)):
            raise LatentwatchError(
                f"{location} repeats the {dimension} vote of {judge} on {self._format_key(key)}, "
                f"first given in {first_location}. "
                + suggest_key_options(roles.table, self.key_columns, roles.judge_column)
            )
        self._first_rows[key, judge, dimension] = location

    def _add_vote(self, key: Key, judge: str, column: LabelColumn, table: InputTable, index: int) -> None:
        row, earlier = table.rows[index], self.votes[key].get(judge)
        labels = dict(earlier.labels or {}) if earlier else {}
        label = self._labels_by_text[column.dimension][format_cell(row[column.column])]
        if label is not None and labels.setdefault(column.dimension, label) != label:
            raise LatentwatchError(
                f"{table.format_row_location(index)}: {judge} is {label!r} for {self._format_key(key)}, "
                f"and {labels[column.dimension]!r} in an earlier row. Make them the same."
            )
        details = row if column.judge is None else {}
        abstention, reason = format_cell(details.get("abstention")), format_cell(details.get("reason"))
        is_abstention = not (labels or is_missing(abstention) or abstention == "None")
        self.votes[key][judge] = Vote(labels or None, reason, abstention if is_abstention else None)


def _locate_texts(parts: Sequence[ColumnRoles]) -> dict[str, dict[str, tuple[str, str]]]:
    """Return, by dimension, the row and the column in which each distinct cell text first occurs."""
    locations: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for roles in parts:
        for column, dimension, _ in roles.vote_columns + roles.reference_columns:
            for index, row in enumerate(roles.table.rows):
                if isinstance(row[column], list | dict):
                    remedy = "Put each vote in a separate cell, or drop the column with --ignore."
                    raise build_row_error(roles.table, index, f": {column!r} holds nested data. {remedy}")
                if (text := format_cell(row[column])) not in locations[dimension]:
                    locations[dimension][text] = roles.table.format_row_location(index), column
    return locations
