"""Detects judges that are one model under two ids, such as an alias and its dated snapshot."""

import re
from collections.abc import Iterable, Mapping

from latentwatch.errors import LatentwatchError
from latentwatch.judges.votes import Vote

# Gateways report a vendor's model under the vendor's name.
_VENDOR_PREFIX = re.compile(r"^(openai|anthropic|google|models)/")


class ServedModels:
    """The judge that each served model has answered for. Votes that name no model are ignored."""

    def __init__(self) -> None:
        self._judge_by_model: dict[str, str] = {}

    def add_vote(self, judge: str, vote: Vote) -> None:
        """Raise `LatentwatchError` if the model behind `vote` has answered for another judge."""
        if not vote.model:
            return
        first_judge = self._judge_by_model.setdefault(_VENDOR_PREFIX.sub("", vote.model.casefold()), judge)
        if first_judge != judge:
            raise LatentwatchError(
                f"The judges {' and '.join(sorted((first_judge, judge)))} are both answered by the model "
                f"{vote.model}, which would vote twice. Use only one of them or, if they are different "
                "self-hosted models, serve them under different names."
            )

    def add_ballots(self, ballots: Iterable[Mapping[str, Vote]]) -> None:
        """Call `add_vote` for each vote of `ballots`, which are keyed by judge."""
        for ballot in ballots:
            for judge, vote in ballot.items():
                self.add_vote(judge, vote)
