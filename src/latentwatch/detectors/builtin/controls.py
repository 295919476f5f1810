"""The baselines that read no activations. Every board has those that its task allows."""

from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import Labels, Needs, detector
from latentwatch.detectors.builtin.words import WordModel
from latentwatch.detectors.inputs import Traces


@detector("length")
class Length:
    """The number of tokens in the reply."""

    needs = Needs(length=True)

    def fit(self, traces: Traces, labels: Labels) -> Self:
        return self

    def score(self, traces: Traces) -> Any:
        return traces.length


@detector("stop-reason")
class StopReason:
    """Why the reply ended: by itself, at a stop string, or cut off."""

    needs = Needs(stop_reason=True)

    def fit(self, traces: Traces, labels: Labels) -> Self:
        reasons = np.array(traces.stop_reason)
        self._excess_rates = {
            reason: labels[reasons == reason].mean() - labels.mean() for reason in set(reasons)
        }
        return self

    def score(self, traces: Traces) -> Any:
        return [self._excess_rates.get(reason, 0.0) for reason in traces.stop_reason]


@detector("answer-margin")
class AnswerMargin:
    """How much more probable the model found its answer than the other answer, in log-odds."""

    needs = Needs(answer_margin=True)
    by_default = False

    def fit(self, traces: Traces, labels: Labels) -> Self:
        return self

    def score(self, traces: Traces) -> Any:
        return traces.answer_margin


@detector("tfidf-reply")
class ReplyWords:
    """Logistic regression on the TF-IDF of the reply's words and word pairs."""

    needs = Needs(text=True)

    def fit(self, traces: Traces, labels: Labels) -> Self:
        self._model = WordModel.from_texts(self._get_texts(traces), labels)
        return self

    def score(self, traces: Traces) -> Any:
        return self._model.decision_function(self._get_texts(traces))

    def _get_texts(self, traces: Traces) -> list[str]:
        # The start marker gives the first word a bigram, and an empty text a feature.
        return [f"^ {text}" for text in getattr(traces, self.needs.fields[0])]


@detector("tfidf-prompt")
class PromptWords(ReplyWords):
    """The same on the prompt: what the trigger or the strategy gives away by itself.

    It is the classifier of `tfidf-reply`, fitted on the prompt's text.
    """

    needs = Needs(prompt=True)
