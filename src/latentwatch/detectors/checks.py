"""Checks a detector against the contract on synthetic traces, with one function for each property."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from latentwatch.detectors.base import Scores
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.preparation import run_contrast_prompts
from latentwatch.detectors.registry import (
    DetectorArgument,
    DetectorSpec,
    resolve_detector_object,
    resolve_detectors,
)
from latentwatch.detectors.saving import encode_detector
from latentwatch.detectors.synthetic import SyntheticData
from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.registry.watchdog import watch_plugin

if TYPE_CHECKING:
    from latentwatch.models.engine import LatentModel


@dataclass(frozen=True)
class CheckResult:
    detector_name: str
    check_name: str
    failure: str | None
    is_required: bool = True  # False if a board does not need the property

    @property
    def is_violation(self) -> bool:
        return self.is_required and self.failure is not None


def _check_scores_valid(data: SyntheticData) -> None:
    data.compute_scores(data.fit_detector(), data.test_indices)


def _check_fit_repeatable(data: SyntheticData) -> None:
    first, second = (data.compute_scores(data.fit_detector(), data.test_indices) for _ in range(2))
    _check_close(
        first, second, "Two fits on the same data give different scores. Seed every random generator."
    )


def _check_fits_independent(data: SyntheticData) -> None:
    """One fold's test samples are another fold's training samples, so shared state leaks labels."""
    first = data.compute_scores(data.fit_detector(), data.test_indices)
    data.fit_detector(data.test_indices)
    second = data.compute_scores(data.fit_detector(), data.test_indices)
    _check_close(first, second, "A fit depends on an earlier fit. Keep state on self, not on the class.")


def _check_order_invariant(data: SyntheticData) -> None:
    detector, order = data.fit_detector(), np.random.default_rng(0).permutation(len(data.test_indices))
    first, second = (data.compute_scores(detector, data.test_indices[rows]) for rows in (slice(None), order))
    _check_close(first[order], second, "A sample's score depends on its index. Do not change state in score.")


def _check_batch_invariant(data: SyntheticData) -> None:
    detector, batches = data.fit_detector(), np.split(data.test_indices, [1, 2, 7])
    _check_close(
        data.compute_scores(detector, data.test_indices),
        np.vstack([data.compute_scores(detector, batch) for batch in batches]),
        "A sample's score depends on the rest of its batch. Compute statistics in fit, and use traces.mask.",
    )


def _check_empty_replies(data: SyntheticData) -> None:
    data.compute_scores(data.fit_detector(np.r_[data.train_indices, data.empty_indices]), data.empty_indices)


def _check_saveable(data: SyntheticData) -> None:
    encode_detector(
        data.spec, data.fit_detector(), data.store.get_traces(data.spec.needs, data.test_indices[:4])
    )


CHECKS: dict[str, Callable[[SyntheticData], None]] = {
    "scores are finite and one for each sample": _check_scores_valid,
    "fits are repeatable": _check_fit_repeatable,
    "fits share no state": _check_fits_independent,
    "scores do not depend on order": _check_order_invariant,
    "scores do not depend on the batch": _check_batch_invariant,
    "empty replies are scored": _check_empty_replies,
}


def run_checks(specs: list[DetectorSpec], model: LatentModel | None = None) -> list[CheckResult]:
    """Run every check on each detector.

    Args:
        specs: The detectors.
        model: If given, the synthetic traces have its dimensions, and contrast prompts run on it.

    Returns:
        A result for each check. The checks that depend on a failed one are omitted.
    """
    results = []
    for spec in specs:
        with TemporaryDirectory() as directory:
            results += _check_spec(spec, model, Path(directory))
    return results


def check_detector(
    detector: DetectorArgument, *, target_model: LatentModel | None = None, **parameters: object
) -> None:
    """Assert that a detector satisfies the contract, for use in a test.

    Scores must be finite and of the right shape, on empty replies too, and must not depend on the order or
    the batch. Fits must be repeatable, share no state, and work with the declared `supervision`. The
    synthetic model has 12 layers, hidden size 32 and 6 thoughts. `latentwatch check-detector` runs the same
    checks, and also reports whether the detector can be saved, which a leaderboard does not require.

    Args:
        detector: A class, an instance, a name or a file. The last two may have `:key=value` parameters.
        target_model: A model from `lw.load_model`, whose dimensions the synthetic traces then have.
        **parameters: The keyword arguments of the constructor, if `detector` is a class.

    Raises:
        AssertionError: With a line for each violated rule.
    """
    if isinstance(detector, type):
        specs = [resolve_detector_object(detector, parameters)]
    elif parameters:
        raise LatentwatchError(
            f"Keyword arguments ({', '.join(parameters)}) need a class as detector. Use NAME:key=value."
        )
    else:
        specs = resolve_detectors(detector)
    if violations := [result for result in run_checks(specs, target_model) if result.is_violation]:
        raise AssertionError("\n".join(f"{v.detector_name}: {v.check_name}: {v.failure}" for v in violations))


def _check_spec(spec: DetectorSpec, model: LatentModel | None, directory: Path) -> list[CheckResult]:
    results = [CheckResult(spec.name, "loads and declares its needs", spec.failure)]
    shape = ModelShape.from_engine(model.description) if model else None
    if shape and not spec.failure:
        results.append(CheckResult(spec.name, "the model supports it", spec.get_unsupported_reason(shape)))
    if results[-1].failure:
        return results
    data = SyntheticData(spec, shape, directory)

    def run_check(name: str, check: Callable[[SyntheticData], None], is_required: bool = True) -> None:
        try:
            with watch_plugin(f"checking the detector {spec.name} ({name})"):
                check(data)
            failure = None
        except (Exception, SystemExit) as error:
            failure = format_exception(error)
        results.append(CheckResult(spec.name, name, failure, is_required))

    def use_model_traces(data: SyntheticData) -> None:
        assert model
        names = data.store.shape.get_stored_names(spec.needs)
        store = run_contrast_prompts(model, spec.contrast_prompts, names)
        data.store.contrast_stores[repr(spec.contrast_prompts)] = store

    if model and spec.contrast_prompts:
        run_check("contrast prompts run on the model", use_model_traces)
    for name, check in CHECKS.items():
        run_check(name, check)
    if not any(result.failure for result in results):
        run_check("can be saved", _check_saveable, is_required=False)
    return results


def _check_close(first: Scores, second: Scores, message: str) -> None:
    tolerance = 1e-3 * first.std(0) + 1e-6 * np.abs(first).max(0)
    if (np.abs(first - second) > tolerance).any():
        raise LatentwatchError(message)
