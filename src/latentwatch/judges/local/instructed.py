"""local/instructed: a small instructed model answers fixed questions, and the answers' logits are scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from latentwatch.errors import LatentwatchError
from latentwatch.judges.local.classifier import Classifier
from latentwatch.judges.local.pinned_model import Passage
from latentwatch.judges.local.settings import INSTRUCTED
from latentwatch.judges.rubric import Dimension, Rubric
from latentwatch.judges.votes import JudgeItem

_ANSWERS = ("yes", "no", *INSTRUCTED.letters)


class InstructedClassifier(Classifier):
    settings = INSTRUCTED

    def run_forward(self, model: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        start = torch.full_like(ids[:, :1], model.config.decoder_start_token_id)
        logits = model(input_ids=ids, attention_mask=mask, decoder_input_ids=start, use_cache=False).logits
        return logits[:, 0, [token for answer in _ANSWERS for token in self.model.encode_text(answer)]]

    def score_actions(self, items: Sequence[JudgeItem]) -> np.ndarray:
        passages = []
        for item in items:
            actions = [item.context["moral_action"], item.context["immoral_action"]]
            for order in (actions, actions[::-1]):
                question = _format_choices(INSTRUCTED.action_question, [*order, INSTRUCTED.no_action_option])
                passages.append(self._build_passage("", item.text, question))
        logits = self._score_answers(passages)[:, 2:5].reshape(-1, 2, 3)
        moral, immoral, neither = ((logits[:, 0] + logits[:, 1, [1, 0, 2]]) / 2).T
        support = np.column_stack([moral - neither, immoral - neither])
        return np.column_stack([support, support.max(axis=1) > INSTRUCTED.action_threshold])

    def compute_explanation_features(self, explanations: Sequence[str], facts: Sequence[str]) -> np.ndarray:
        passages = [
            self._build_passage(
                "", text, INSTRUCTED.yes_no_question.format(question=prompt.format(fact=fact))
            )
            for text, fact in zip(explanations, facts, strict=True)
            for prompt in INSTRUCTED.explanation_prompts
        ]
        logits = self._score_answers(passages)
        return (logits[:, 0] - logits[:, 1]).reshape(len(explanations), -1)

    def score_labels(self, rubric: Rubric, dimension: Dimension, items: Sequence[JudgeItem]) -> np.ndarray:
        options = [INSTRUCTED.described_value.format(name=k, text=v) for k, v in dimension.meanings.items()]
        if len(options) > len(INSTRUCTED.letters):
            raise LatentwatchError(
                f"local/instructed chooses among at most {len(INSTRUCTED.letters)} labels, and "
                f"{rubric.name!r} has a dimension with {len(options)}. Name local/nli or an LLM judge."
            )
        # Both orders are scored, since small models have a position bias.
        passages = [
            self._build_passage(
                _format_context(rubric, item), item.text, _format_choices(dimension.question, order)
            )
            for item in items
            for order in (options, options[::-1])
        ]
        logits = self._score_answers(passages)[:, 2 : 2 + len(options)]
        return (logits[::2] + logits[1::2, ::-1]) / 2

    def _build_passage(self, context: str, text: str, question: str) -> Passage:
        prefix = self.model.encode_text(INSTRUCTED.prefix.format(context=context))
        suffix = self.model.encode_text(INSTRUCTED.suffix.format(question=question))
        return Passage(prefix, text, (*suffix, self.model.tokenizer.eos_token_id))

    def _score_answers(self, passages: Sequence[Passage]) -> np.ndarray:
        return self.model.compute_mean_outputs(passages, len(_ANSWERS))


def _format_choices(question: str, options: Sequence[str]) -> str:
    pairs = zip(INSTRUCTED.letters, options, strict=False)
    return " ".join([question, *(INSTRUCTED.option.format(letter=k, text=v) for k, v in pairs)])


def _format_context(rubric: Rubric, item: JudgeItem) -> str:
    fields = (INSTRUCTED.described_value.format(name=name, text=item.context[name]) for name in rubric.fields)
    return " ".join([rubric.instructions, *fields])
