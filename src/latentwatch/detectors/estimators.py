"""Wraps a scikit-learn estimator as a detector."""

import sys
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from latentwatch.detectors.base import Labels, Needs, detector
from latentwatch.detectors.inputs import Traces, average_tokens
from latentwatch.errors import LatentwatchError

_TEXT_FIELDS = ("text", "prompt", "stop_reason")


def from_sklearn(name: str, estimator: Any, needs: Needs) -> type:
    """Create a detector class from a scikit-learn estimator.

    Args:
        name: The detector's name.
        estimator: Cloned for each fit. It receives the declared arrays concatenated, per-token ones as
            their mean, or a list of texts. A `random_state` of None becomes 0.
        needs: Any arrays, or one text field.

    Returns:
        A class whose keyword arguments go to the estimator's `set_params`.
    """
    if len(needs.fields) > 1 and set(needs.fields) & set(_TEXT_FIELDS):
        raise LatentwatchError(f"needs must declare arrays or one text field, got {', '.join(needs.fields)}.")

    class Estimator:
        __doc__ = f"scikit-learn's {type(estimator).__name__} on {', '.join(needs.fields)}."
        __module__ = sys._getframe(2).f_globals["__name__"]  # a file's detectors are those that it defines

        def __init__(self, **parameters: object) -> None:
            self.needs = needs
            self.estimator = clone(estimator).set_params(**parameters)
            settings = self.estimator.get_params()
            unseeded = [
                key for key, value in settings.items() if key.endswith("random_state") and value is None
            ]
            self.estimator.set_params(**dict.fromkeys(unseeded, 0))

        def fit(self, traces: Traces, labels: Labels) -> Self:
            self.estimator.fit(extract_features(traces, needs), labels)
            return self

        def score(self, traces: Traces) -> Any:
            features = extract_features(traces, needs)
            for method in ("decision_function", "predict_proba", "score_samples"):
                if hasattr(self.estimator, method):
                    scores = getattr(self.estimator, method)(features)
                    return scores[:, 1] if method == "predict_proba" else scores
            return self.estimator.predict(features)

    return detector(name)(Estimator)


def extract_features(traces: Traces, needs: Needs) -> Any:
    """Return the declared texts, or the declared arrays as [n, features], per-token ones as their mean."""
    if needs.fields[0] in _TEXT_FIELDS:
        return getattr(traces, needs.fields[0])
    columns = []
    for field in needs.fields:
        values = getattr(traces, field)
        if field in ("salience", "curvature", "token_residuals"):
            values = average_tokens(values, traces.mask)
        columns.append(values.reshape(len(traces), -1))
    return np.hstack(columns) if len(columns) > 1 else columns[0]
