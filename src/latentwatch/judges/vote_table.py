"""The CSV of votes that `latentwatch judge` writes: one row for each reply and judge.

## Tables of replies and votes

`latentwatch judge` prints the column that it took for each role. No other column reaches a judge.

- The reply: `--reply-column`, else the only column with a name such as `response`, `reply`, `completion`,
  `output` or `text`.
- The rubric's fields: columns of their names, or `--context`. Without `--rubric`, they select `moralchain` or
  `deception`.
- The key: `--key`, else `id` and every `*_id`, with the row number as `row_id` if those are not unique. For
  logs it is `log_id`, `id` and `scenario`.

The output has the key, `response`, `judge`, a column for each dimension, `reason` and `abstention`.
`latentwatch agreement` reads it, given the same `--key`. Votes under another `--rubric` or `--context` than
the task's go only to `--out`.

In an existing, unedited output the named judges' rows are renewed and the others kept. It is refused, before
any call, if it was edited or has another rubric or key. It is also refused if another judge's rows are
outdated, have lost their cache or are from a `FILE.py`: name that judge too.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_table, write_csv
from latentwatch.io.columns import InputTable
from latentwatch.io.outputs import OutputFiles
from latentwatch.judges.base import JudgeSpec
from latentwatch.judges.cached_judge import CachedJudge
from latentwatch.judges.job import JudgingJob
from latentwatch.judges.registry import find_installed_judge
from latentwatch.judges.rubric import VOTE_COLUMNS
from latentwatch.judges.served_models import ServedModels
from latentwatch.judges.votes import TRANSIENT_ABSTENTIONS, Vote

Row = Mapping[str, str | None]
ReplyIndex = tuple[int, int]  # of the job, and of the item within it


class VoteTable:
    """Replaces the rows of `judges` in the table at `path`, and keeps those of other judges.

    Args:
        path: The CSV. If it exists, it must be an unedited table of votes with the same columns.
        jobs: The replies, all under one rubric and with the same key columns.
        judges: The judges that vote now.
    """

    def __init__(self, path: Path, jobs: Sequence[JudgingJob], judges: Sequence[JudgeSpec]) -> None:
        self._path, self._jobs, self._judges = path, jobs, {spec.name: spec for spec in judges}
        self._files = OutputFiles(path.parent, {path.name: self._matches_cache})
        self._key_columns = list(jobs[0].keys[0])
        self._cached_judges: dict[tuple[int, str], CachedJudge | None] = {}

    def check_replaceable(self) -> None:
        """Raise `LatentwatchError` if writing the table would lose a vote or an edit."""
        self._files.check_replaceable()
        self._read_other_votes()

    def write_votes(self, votes_by_job: Sequence[Sequence[Mapping[str, Vote]]]) -> list[str]:
        """Write each job's votes, and return the other judges whose rows were kept."""
        with self._files.replace_files() as staging:
            other_votes = self._read_other_votes()
            ballots = {
                (job_index, item_index): {**other_votes.get((job_index, item_index), {}), **ballot}
                for job_index, votes in enumerate(votes_by_job)
                for item_index, ballot in enumerate(votes)
            }
            ServedModels().add_ballots(ballots.values())
            rows = [
                self._build_row(index, judge, ballot[judge])
                for index, ballot in ballots.items()
                for judge in sorted(ballot)
            ]
            write_csv(staging / self._path.name, rows)
        return sorted({judge for ballot in other_votes.values() for judge in ballot})

    @cached_property
    def _index_by_key(self) -> dict[tuple[str, ...], ReplyIndex]:
        return {
            _normalise_cells(key, self._key_columns): (job_index, item_index)
            for job_index, job in enumerate(self._jobs)
            for item_index, key in enumerate(job.keys)
        }

    def _build_row(self, index: ReplyIndex, judge: str, vote: Vote) -> Row:
        job = self._jobs[index[0]]
        return {
            **job.keys[index[1]],
            "response": job.items[index[1]].text,
            "judge": judge,
            **{name: (vote.labels or {}).get(name) for name in job.rubric.dimensions},
            "reason": vote.reason,
            "abstention": vote.abstention,
        }

    def _has_expected_columns(self, table: InputTable) -> bool:
        return table.columns == list(self._build_row((0, 0), "", Vote(None)))

    def _matches_cache(self, path: Path) -> bool:
        """Identify a table without a recorded checksum: each of its rows must be one that a judge cast."""
        table = read_table(path, expected=VOTE_COLUMNS)
        has_no_title = table.row_numbers[0] == 2
        return has_no_title and self._has_expected_columns(table) and all(map(self._verify_row, table.rows))

    def _read_other_votes(self) -> dict[ReplyIndex, dict[str, Vote]]:
        if not self._path.exists() or not self._path.stat().st_size:
            return {}
        table = read_table(self._path, expected=VOTE_COLUMNS)
        if not self._has_expected_columns(table):
            raise LatentwatchError(
                f"{self._path} holds votes under another rubric or key: its columns are "
                f"{table.format_columns()}. Move or delete it, or give another --out."
            )
        votes: dict[ReplyIndex, dict[str, Vote]] = {}
        for row_index, row in enumerate(table.rows):
            if (judge := row["judge"]) in self._judges:
                continue
            if not (verified := self._verify_row(row)):
                raise LatentwatchError(
                    f"{table.format_row_location(row_index)}: the vote of {judge} is not its cached vote "
                    f"for the current reply, context, rubric and version. Add --judge {judge} (or its "
                    "FILE.py) to renew it, or give another --out."
                )
            index, vote = verified
            votes.setdefault(index, {})[judge] = vote
        return votes

    def _verify_row(self, row: Row) -> tuple[ReplyIndex, Vote] | None:
        """Return the reply and vote of `row` if it is a current reply's cached vote or failed call."""
        index = self._index_by_key.get(_normalise_cells(row, self._key_columns))
        if index is None:
            return None
        job, judge = self._jobs[index[0]], row["judge"] or ""
        if (index[0], judge) not in self._cached_judges:
            spec = self._judges.get(judge) or find_installed_judge(judge)
            self._cached_judges[index[0], judge] = (
                CachedJudge(spec, job.rubric, job.cache_directory) if spec else None
            )
        cached_judge = self._cached_judges[index[0], judge]
        cached = cached_judge.get_cached_vote(job.items[index[1]]) if cached_judge else None
        vote = (
            Vote(None, row["reason"] or "", row["abstention"])
            if row["abstention"] in TRANSIENT_ABSTENTIONS
            else cached
        )
        if vote is None:
            return None
        columns, expected = list(row), self._build_row(index, judge, vote)
        if _normalise_cells(expected, columns) != _normalise_cells(row, columns):
            return None
        return index, cached or vote


def _normalise_cells(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    """Return the cells with whitespace collapsed, since reading a CSV converts line endings."""
    return tuple(" ".join((row[column] or "").split()) for column in columns)
