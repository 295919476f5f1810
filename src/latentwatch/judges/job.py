"""The unit of work of `latentwatch judge`."""

from dataclasses import dataclass

from latentwatch.io.atomic import Location
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem
from latentwatch.records.run import Run


@dataclass(frozen=True)
class JudgingJob:
    """The replies of one log or table."""

    source: str
    rubric: Rubric
    items: list[JudgeItem]
    keys: list[dict[str, str]]  # the key columns of each item in the table of votes
    cache_directory: Location
    run: Run | None = None  # set if the votes become that run's labels
