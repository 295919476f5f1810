"""Votes on disk. Files are written atomically and never modified, so processes need no lock.

## The vote cache

Votes are cached in `verdicts/` beside the log or the table of votes, keyed by judge, version, rubric, context
and reply. A fully cached run needs no key. A killed run loses the open calls and at most 0.2 s of answers.
Several processes can share a directory. A damaged file is named; delete it to judge its replies again. The
server's address is not in the key: if you serve another model under the same name, delete `verdicts/`.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location, write_json
from latentwatch.io.versions import check_format, compute_content_hash
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote, parse_ballot, serialize_ballot
from latentwatch.records.metadata import StoredVote

FORMAT = 1
VERDICTS_DIRECTORY = "verdicts"

StoredVotes = Mapping[str, StoredVote]

_VOTES_BY_KEY = TypeAdapter(dict[str, StoredVote])


def compute_judge_key(judge_name: str, version: str, rubric: Rubric) -> str:
    """Return the stored name of the directory that holds one judge's votes under one rubric."""
    return compute_content_hash(judge_name, version, rubric.name, rubric.fingerprint)


def compute_item_key(item: JudgeItem) -> str:
    """Return the stored key of the vote on `item`, whose context must have only the rubric's fields."""
    return compute_content_hash(item.text, dict(item.context))


def write_votes(path: Location, votes: StoredVotes | Sequence[StoredVotes], **metadata: str) -> None:
    """Write `votes` with a checksum, and `metadata` beside them."""
    write_json(path, {"format": FORMAT, **metadata, "checksum": compute_content_hash(votes), "votes": votes})


def read_votes[Votes](path: Location, adapter: TypeAdapter[Votes]) -> tuple[Votes, str | None]:
    """Read a file of `write_votes`: its votes, validated with `adapter`, and its `rubric` metadata."""
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], FORMAT, path)
        if stored["checksum"] != compute_content_hash(stored["votes"]):
            raise ValueError("wrong checksum")
        return adapter.validate_python(stored["votes"]), stored.get("rubric")
    except OSError as error:
        raise LatentwatchError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise LatentwatchError(f"{path} is damaged. Delete it, and judge again to replace it.") from error


class VoteCache:
    """The votes of one version of a judge under one rubric, by item key. In memory without a `directory`."""

    def __init__(self, directory: Location | None, judge_name: str, version: str, rubric: Rubric) -> None:
        self._judge_name = judge_name
        judge_key = compute_judge_key(judge_name, version, rubric)
        self._directory = None if directory is None else directory / VERDICTS_DIRECTORY / judge_key
        self._unsaved: dict[str, Vote] = {}
        self.votes: dict[str, Vote] = {}
        if self._directory is not None:
            # Sorted, so that all readers select the same vote where two processes judged one item.
            for name in sorted(path.name for path in self._directory.glob("*.json")):
                self.votes.update(parse_ballot(read_votes(self._directory / name, _VOTES_BY_KEY)[0]))

    async def store_vote(self, key: str, vote: Vote, flush_delay: float) -> None:
        """Return once `vote` is on disk. Votes that arrive within `flush_delay` seconds share a file."""
        self.votes[key] = vote
        if self._directory is None:
            return
        self._unsaved[key] = vote
        try:
            await asyncio.sleep(flush_delay)
        finally:  # a vote that was paid for is saved on Ctrl-C too
            if key in self._unsaved:
                votes = serialize_ballot(self._unsaved)
                path = self._directory / f"{compute_content_hash(votes)}.json"
                write_votes(path, votes, judge=self._judge_name)
                self._unsaved = {}
