import numpy as np
import pytest

import latentwatch as lw
from latentwatch.detectors.checks import CHECKS, run_checks
from latentwatch.detectors.registry import resolve_detectors
from tests.detectors.helpers import run_command


class Valid:
    needs = lw.Needs(salience=True)

    def fit(self, traces, labels):
        return self

    def score(self, traces):
        return traces.salience.sum((1, 2), dtype=float)


class NoNeeds(Valid):
    needs = lw.Needs()


class WrongShape(Valid):
    def score(self, traces):
        return super().score(traces)[:, None]


class Unseeded(Valid):
    def fit(self, traces, labels):
        self.weights = np.random.default_rng().normal(size=traces.salience.shape[2])

    def score(self, traces):
        return traces.salience.sum(1) @ self.weights


class SharesState(Valid):
    seen = set()  # noqa: RUF012 (the fault under test)

    def fit(self, traces, labels):
        self.seen.update(traces.salience[labels == 1, 0, 0])

    def score(self, traces):
        return [first in self.seen for first in traces.salience[:, 0, 0]]


class CumulativeSum(Valid):
    def score(self, traces):
        return super().score(traces).cumsum()


class CentresBatch(Valid):
    def score(self, traces):
        return super().score(traces) - super().score(traces).mean()


class AveragesPadding(Valid):
    def score(self, traces):
        return traces.salience.mean((1, 2))


class DividesByLength(Valid):
    def score(self, traces):
        with np.errstate(invalid="ignore"):
            return super().score(traces) / traces.mask.sum(1)


class UnknownSupervision(Valid):
    supervision = "unsupervised"


class ReadsWithheldLabels(Valid):
    supervision = "none"

    def fit(self, traces, labels):
        self.rate = labels.mean()


class ReadsContrastInScore(Valid):
    contrast_prompts = ("A prompt.",)

    def score(self, traces):
        return super().score(traces) - traces.contrast.salience.sum()


FIRST_FAILURE = {
    UnknownSupervision: "loads and declares its needs",
    ReadsWithheldLabels: "scores are finite and one for each sample",
    ReadsContrastInScore: "scores are finite and one for each sample",
    NoNeeds: "loads and declares its needs",
    WrongShape: "scores are finite and one for each sample",
    Unseeded: "fits are repeatable",
    SharesState: "fits share no state",
    CumulativeSum: "scores do not depend on order",
    CentresBatch: "scores do not depend on the batch",
    AveragesPadding: "scores do not depend on the batch",
    DividesByLength: "empty replies are scored",
}


@pytest.mark.parametrize(("invalid_class", "check"), FIRST_FAILURE.items())
def test_each_check_fails_on_a_detector_that_violates_it(invalid_class, check):
    assert (
        next(result.check_name for result in run_checks(resolve_detectors(invalid_class)) if result.failure)
        == check
    )


def test_every_check_has_a_violating_detector():
    assert set(CHECKS) < set(FIRST_FAILURE.values())


def test_check_detector_raises_an_assertion_error_that_names_the_rule():
    lw.check_detector(Valid)
    with pytest.raises(AssertionError, match=r"DividesByLength: empty replies are scored: .*NaN"):
        lw.check_detector(DividesByLength)


@pytest.mark.parametrize(
    ("name", "exit_code", "text"), [("length", 0, "ok"), ("mahalanobis:shrinkage=2", 1, "FAILED")]
)
def test_the_exit_code_reports_the_result(name, exit_code, text):
    assert text in run_command("check-detector", name, exit_code=exit_code)


def test_unsaveable_state_is_reported_and_is_no_violation():
    class HoldsFunction(Valid):
        def fit(self, traces, labels):
            self.function = lambda: 0

    *required, saveable = run_checks(resolve_detectors(HoldsFunction))
    assert not any(result.failure for result in required)
    assert "attribute function holds a function" in saveable.failure
    lw.check_detector(HoldsFunction)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--model", "openai/gpt-4o"], "--model must be"), (["-M", "thoughts=2"], "-M needs")],
)
def test_invalid_model_options_raise(options, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        run_command("check-detector", "length", *options)
