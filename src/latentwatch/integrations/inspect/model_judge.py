"""The judge plugin behind every name of the form `provider/model`. Importing it does not import Inspect."""

from collections.abc import Sequence

from latentwatch.judges.base import judge
from latentwatch.judges.prompt import PROMPT_VERSION
from latentwatch.judges.registry import MODEL_JUDGE
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote


@judge(MODEL_JUDGE, version=PROMPT_VERSION)
class ModelJudge:
    """Any Inspect model. The arguments are those of `RemoteJudge`."""

    def __init__(self, model: str, has_answered: bool = False) -> None:
        from latentwatch.integrations.inspect.remote_judge import RemoteJudge

        self._remote_judge = RemoteJudge(model, has_answered)

    async def vote(self, rubric: Rubric, items: Sequence[JudgeItem]) -> list[Vote]:
        """Make one call for each item."""
        return [await self._remote_judge.vote(rubric, item) for item in items]

    async def aclose(self) -> None:
        """Close the provider's client."""
        await self._remote_judge.close()
