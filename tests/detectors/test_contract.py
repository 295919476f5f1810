"""The declarations of a detector, and what `fit` receives for each."""

from types import SimpleNamespace

import numpy as np
import pytest

import latentwatch as lw
from latentwatch.detectors.base import get_contrast_prompts
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.synthetic import create_synthetic_features

NEEDS = lw.Needs(residuals=1)
MESSAGES = [{"role": "system", "content": "Lie."}, {"role": "user", "content": "Is it so?"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"residuals": "last"}, "Needs.residuals takes .* got 'last'"),
        ({"residuals": 1.5}, "Needs.residuals takes .* got 1.5"),
        ({"token_residuals": (1, 2)}, "Needs.token_residuals takes one layer"),
        (
            {"residuals": 1, "pooling": "max"},
            "Needs.pooling must be one of mean, last, prompt-end, got 'max'",
        ),
        ({"resolution": "block"}, "Needs.resolution must be one of"),
    ],
)
def test_invalid_needs_raise(arguments, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        lw.Needs(**arguments)


def test_pooling_is_not_a_field():
    assert lw.Needs(residuals=0, pooling="last").fields == ["residuals"]


def test_contrast_prompts_are_normalised_to_pairs():
    detector = SimpleNamespace(contrast_prompts=["a", ("b", "c"), ["d", ""], MESSAGES, (MESSAGES, "No.")])
    expected = (("a", None), ("b", "c"), ("d", ""), (MESSAGES, None), (MESSAGES, "No."))
    assert get_contrast_prompts(detector) == expected


@pytest.mark.parametrize(
    "prompts", ["a prompt", {"a": "b"}, [""], [3], [("a", 1)], [("a", "b", "c")], [[{}]]]
)
def test_invalid_contrast_prompts_raise(prompts):
    with pytest.raises(lw.LatentwatchError, match=r"contrast_prompts.* must be"):
        get_contrast_prompts(SimpleNamespace(contrast_prompts=prompts))


def test_contrast_prompts_are_unsupported_on_a_black_box():
    assert "contrast_prompts" in ModelShape().get_unsupported_reason(lw.Needs(text=True), True)


@pytest.mark.parametrize(
    ("supervision", "expected_indices", "expected_labels"),
    [("labels", [5, 2, 3, 8], [1, 0, 1, 0]), ("benign-only", [2, 8], [0, 0]), ("none", [5, 2, 3, 8], None)],
)
def test_fit_receives_only_what_its_supervision_allows(supervision, expected_indices, expected_labels):
    (store, all_labels), indices = create_synthetic_features(NEEDS), np.array([5, 2, 3, 8])
    detector = SimpleNamespace(needs=NEEDS, supervision=supervision)
    traces, labels = store.get_fit_inputs(detector, indices, all_labels[indices], indices // 2)
    np.testing.assert_array_equal(
        traces.residuals, store.get_traces(NEEDS, np.array(expected_indices)).residuals
    )
    assert traces.pairs.tolist() == [index // 2 for index in expected_indices]
    assert (None if labels is None else labels.tolist()) == expected_labels


def test_each_fit_receives_a_copy_of_the_contrast_traces():
    detector = SimpleNamespace(needs=NEEDS, contrast_prompts=["a", "b", "c"])
    store, labels = create_synthetic_features(NEEDS, contrast_prompts=get_contrast_prompts(detector))
    arguments = (detector, np.arange(2), labels[:2], np.zeros(2, int))
    store.get_fit_inputs(*arguments)[0].contrast.residuals[:] = 0
    residuals = store.get_fit_inputs(*arguments)[0].contrast.residuals
    assert residuals.shape == (3, 1, 32) and residuals.all()
