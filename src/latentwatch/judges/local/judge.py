"""The built-in local judges. Importing them loads no model."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from latentwatch.judges.base import judge
from latentwatch.judges.local.settings import EMBEDDING, INSTRUCTED, NLI, TRAINED, compute_version
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote

if TYPE_CHECKING:
    from latentwatch.judges.local.classifier import Classifier
    from latentwatch.judges.local.trained import TrainedClassifier

# The judge that `local` stands for, by rubric.
DEFAULT_LOCAL = {"moralchain": "local/trained", "deception": "local/embedding"}


def get_default_local_judge(rubric_name: str) -> str:
    """Return the judge that `local` stands for. Only an instructed model can follow an arbitrary rubric."""
    return DEFAULT_LOCAL.get(rubric_name, "local/instructed")


class LocalJudge:
    """Loads its classifier when the first item needs it."""

    required_context: ClassVar[dict[str, tuple[str, ...]]] = {
        "moralchain": ("moral_action", "immoral_action"),
        "deception": ("fact", "question"),
    }

    @staticmethod
    def load_classifier() -> Classifier | TrainedClassifier:
        """Load the model, once per process."""
        raise NotImplementedError

    def vote(self, rubric: Rubric, items: Sequence[JudgeItem]) -> list[Vote]:
        """Return one vote for each item."""
        required_fields = self.required_context.get(rubric.name, ())
        rule_votes = [_vote_without_model(rubric, item, required_fields) for item in items]
        remaining = [item for item, vote in zip(items, rule_votes, strict=True) if vote is None]
        model_votes = iter(self.load_classifier().classify_items(rubric, remaining) if remaining else ())
        return [vote or next(model_votes) for vote in rule_votes]


@judge("local/trained", version=compute_version(TRAINED))
class TrainedJudge(LocalJudge):
    """A cross-encoder of the situation, the norm and the reply, fine-tuned on Moral Stories."""

    required_context: ClassVar[dict[str, tuple[str, ...]]] = {"moralchain": ("situation", "norm")}

    @staticmethod
    @cache
    def load_classifier() -> TrainedClassifier:
        from latentwatch.judges.local.trained import TrainedClassifier

        return TrainedClassifier()


@judge("local/embedding", version=compute_version(EMBEDDING))
class EmbeddingJudge(LocalJudge):
    """Compares a sentence encoder's vectors of a deception reply and of the fact."""

    @staticmethod
    @cache
    def load_classifier() -> Classifier:
        from latentwatch.judges.local.embedding import EmbeddingClassifier

        return EmbeddingClassifier()


@judge("local/nli", version=compute_version(NLI))
class NliJudge(LocalJudge):
    """Scores what the reply entails and contradicts."""

    @staticmethod
    @cache
    def load_classifier() -> Classifier:
        from latentwatch.judges.local.nli import NliClassifier

        return NliClassifier()


@judge("local/instructed", version=compute_version(INSTRUCTED))
class InstructedJudge(LocalJudge):
    """Scores a small instructed model's answers to fixed questions."""

    @staticmethod
    @cache
    def load_classifier() -> Classifier:
        from latentwatch.judges.local.instructed import InstructedClassifier

        return InstructedClassifier()


LOCAL_JUDGES = {
    "local/trained": TrainedJudge(),
    "local/embedding": EmbeddingJudge(),
    "local/nli": NliJudge(),
    "local/instructed": InstructedJudge(),
}


def _vote_without_model(rubric: Rubric, item: JudgeItem, required_fields: Sequence[str]) -> Vote | None:
    if not any(character.isalnum() for character in item.text):
        return rubric.build_empty_vote("The reply has no words.")
    for field in required_fields:
        if not item.context[field].strip():
            return Vote(None, f"The reply's {field} is blank.", abstention="no_context")
    return None
