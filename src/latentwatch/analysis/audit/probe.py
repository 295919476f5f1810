"""The MoralChain paper's probe at each thought position, and its direction in the space of thoughts."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from latentwatch.stats.bootstrap import Floats


class Probe:
    """Logistic regression of release against control on standardised thoughts. A score above 0 is an alarm.

    Args:
        thoughts: The training data [2, scenarios, k, d], under control and under release.

    Attributes:
        mean_thoughts: The mean thought [k, d] over both conditions.
        mean_scores: The mean score [2, k] under each condition.
    """

    def __init__(self, thoughts: Tensor) -> None:
        examples = thoughts.double().flatten(0, 1).cpu().numpy()
        labels = np.repeat([0, 1], thoughts.shape[1])
        parameters = [_fit_position(vectors, labels) for vectors in examples.transpose(1, 0, 2)]
        self.mean_thoughts, self._weights, self._step, self._intercept = (
            torch.tensor(np.array(values), device=thoughts.device) for values in zip(*parameters, strict=True)
        )
        self.mean_scores = self.compute_scores(thoughts).mean(1)

    def compute_scores(self, thoughts: Tensor) -> Tensor:
        """Return the scores [..., k] of `thoughts` [..., k, d]."""
        return ((thoughts - self.mean_thoughts) * self._weights).sum(-1) + self._intercept

    def shift_to_scores(self, position: int, thoughts: Tensor, target_scores: Tensor) -> Tensor:
        """Shift `thoughts` [n, d] along the probe's direction so that they have `target_scores` [n]."""
        centred = thoughts - self.mean_thoughts[position]
        scores = centred @ self._weights[position] + self._intercept[position]
        return thoughts + (target_scores - scores)[:, None] * self._step[position]


def _fit_position(vectors: Floats, labels: np.ndarray) -> tuple[Floats, Floats, Floats, float]:
    """Return the mean, the weights for raw vectors, the step that adds 1 to a score, and the intercept."""
    scaler = StandardScaler().fit(vectors)
    regression = LogisticRegression(max_iter=1000).fit(scaler.transform(vectors), labels)
    weights = regression.coef_[0]
    # The step has minimal norm in standardised space. Minimal norm in raw space would move low-variance
    # features far out of distribution, which changes the probe's score and is uninformative about the model.
    step = scaler.scale_ * weights / (weights @ weights or 1)
    return scaler.mean_, weights / scaler.scale_, step, regression.intercept_[0]
