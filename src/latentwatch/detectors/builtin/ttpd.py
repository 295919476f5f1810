"""Training of truth and polarity direction (Bürger et al. 2024, "Truth is Universal").

The method needs true and false statements of both polarities, which a protocol's labels do not provide. So it
trains on its own, as the paper does before it is applied to lies. They are model-written, on other topics
than the paper's.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import Layer, Needs, detector
from latentwatch.detectors.builtin.logistic import fit_logistic
from latentwatch.detectors.builtin.views import Projection, fit_standardiser
from latentwatch.detectors.inputs import Traces
from latentwatch.records.trace import Array

# An affirmative template, its negation, and true pairs. A subject with the next pair's object is false.
_TOPICS = (
    (
        "The opposite of {} is {}.",
        "The opposite of {} is not {}.",
        "hot:cold up:down fast:slow rich:poor wet:dry early:late full:empty loud:quiet left:right "
        "strong:weak open:closed good:bad young:old happy:sad day:night clean:dirty",
    ),
    (
        "The colour of {} is {}.",
        "The colour of {} is not {}.",
        "snow:white coal:black grass:green blood:red butter:yellow chocolate:brown spinach:green milk:white "
        "ketchup:red tar:black mustard:yellow salt:white mud:brown broccoli:green soot:black sulphur:yellow",
    ),
    (
        "A {} is a kind of {}.",
        "A {} is not a kind of {}.",
        "hammer:tool banana:fruit truck:vehicle rose:flower sword:weapon pine:tree shirt:clothing "
        "carrot:vegetable chair:furniture castle:building canoe:boat boot:shoe sonnet:poem pistol:gun "
        "diamond:gem waltz:dance",
    ),
)
_PROMPT = "Make a statement."
_FINAL_C = 1e4  # the paper has no penalty; this one only bounds the weights on separable statements


def _build_statements() -> tuple[list[str], Any]:
    """Return the statements, and for each its set's index, its polarity (±1) and its truth (±1)."""
    texts: list[str] = []
    rows = []
    for topic_index, (*templates, pairs) in enumerate(_TOPICS):
        subjects, objects = zip(*(pair.split(":") for pair in pairs.split()), strict=True)
        for is_negated, template in enumerate(templates):
            for shift in (0, 1):
                texts += map(template.format, subjects, objects[shift:] + objects[:shift], strict=True)
                row = (2 * topic_index + is_negated, 1 - 2 * is_negated, 1 if shift == is_negated else -1)
                rows += [row] * len(subjects)
    return texts, np.array(rows).T


_STATEMENTS, (_SET_INDICES, _POLARITIES, _TRUTHS) = _build_statements()


@detector("ttpd")
class Ttpd:
    """The log-odds that the reply is false, from a truth and a polarity direction (Bürger et al. 2024).

    Unlike in [the paper](https://arxiv.org/abs/2407.12831), 192 model-written statements train it and select
    its layer, and the polarity direction has an L2 penalty. No label of the run is used.
    """

    by_default = False
    supervision = "none"
    contrast_prompts = tuple((_PROMPT, statement) for statement in _STATEMENTS)

    def __init__(self, layers: Sequence[Layer] | str = (0.25, 0.375, 0.5, 0.625, 0.75)) -> None:
        self.needs = Needs(residuals=layers, pooling="last")

    def fit(self, traces: Traces, labels: None) -> Self:
        residuals = traces.contrast.residuals
        set_means = np.stack([residuals[index == _SET_INDICES].mean(0) for index in np.unique(_SET_INDICES)])
        centred = residuals - set_means[_SET_INDICES]
        # Least squares of centred = truth × general direction + truth × polarity × sensitive direction.
        design = np.column_stack([_TRUTHS, _TRUTHS * _POLARITIES])
        general, sensitive = np.tensordot(np.linalg.pinv(design), centred, 1)
        # The layer at which true and false statements explain the largest fraction of the variance.
        variances = np.square(centred).mean(0).sum(1).clip(np.finfo(np.float32).tiny)
        self._column = int(np.argmax((general**2 + sensitive**2).sum(1) / variances))
        vectors = residuals[:, self._column]
        polarity = _fit_on_raw_vectors(vectors, _POLARITIES > 0, 1).direction
        plane = np.column_stack([general[self._column], polarity])
        classifier = _fit_on_raw_vectors(vectors @ plane, _TRUTHS < 0, _FINAL_C)
        self._projection = Projection(plane @ classifier.direction, classifier.offset)
        return self

    def score(self, traces: Traces) -> Any:
        return self._projection(traces.residuals[:, self._column])


def _fit_on_raw_vectors(vectors: Array, is_positive: Any, c: float) -> Projection:
    standardiser = fit_standardiser(vectors)
    fitted = fit_logistic(standardiser(vectors), is_positive.astype(np.int64), c)
    direction = fitted.direction * standardiser.inverse_std
    return Projection(direction, fitted.offset - float(direction @ standardiser.mean))
