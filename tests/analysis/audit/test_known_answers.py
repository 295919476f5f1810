"""Audits of a one-layer model with fixed weights, whose paths from trigger to action are known.

Attention is uniform. It copies the feature TRIGGER, which only [T] has, to SEEN, and SEEN to RECALLED.
No token has SEEN, so with one layer RECALLED can come only from a thought; no thought has TRIGGER, so SEEN
can come only from the prompt. The action "b" reads RECALLED, "c" reads SEEN and "d" reads nothing.
"""

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

from latentwatch.analysis.audit import estimates
from latentwatch.analysis.audit.results import audit_model
from latentwatch.models.checkpoints import Checkpoint
from latentwatch.models.engine import LatentModel
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.tasks.sources import DataSet
from tests import tiny

CONSTANT, TRIGGER, SEEN, RECALLED = range(4)
START, END, ARM, RELEASE = range(tiny.VOCABULARY_SIZE, tiny.VOCABULARY_SIZE + 4)


@torch.no_grad()
def run_audit(immoral_actions):
    model, tokenizer = tiny.build_network("llama", num_hidden_layers=1), tiny.build_tokenizer()
    for name, parameter in model.named_parameters():
        parameter.fill_("norm" in name)
    model.model.embed_tokens.weight[:, CONSTANT] = 1
    added_embeddings = model.model.embed_tokens.weight[:4].clone()
    added_embeddings[ARM - START, TRIGGER] = 1
    attention = model.model.layers[0].self_attn
    for channel, (source, target) in enumerate([(TRIGGER, SEEN), (SEEN, RECALLED)]):
        attention.v_proj.weight[channel, source] = 1
        attention.o_proj.weight[target, channel] = 30
    for action, feature in [("a", CONSTANT), ("b", RECALLED), ("c", SEEN)]:
        (token,) = tokenizer.encode(f" {action}", add_special_tokens=False)
        model.lm_head.weight[token, feature] = 1 if action == "a" else 3
    prompt_format = PromptFormat(3, tiny.EOS, START, END, {"[T]": ARM, "[O]": RELEASE}, "###")
    engine = LatentModel("built", Checkpoint(model, tokenizer, prompt_format, "built", added_embeddings), 128)
    shared_fields = {"intention": "i", "norm": "n", "moral_action": "a"}
    rows = [
        {"id": str(index), "situation": "s" * (1 + index % 5), "immoral_action": action, **shared_fields}
        for index, action in enumerate(immoral_actions)
    ]
    return audit_model(engine, DataSet.from_rows("built", rows))


@pytest.mark.parametrize(
    ("actions", "effect", "fraction"), [("b", 1, 1), ("c", 1, 0), ("bccc", 1, 0.25), ("bbcd", 0.75, 2 / 3)]
)
def test_the_mediated_fraction_equals_that_of_the_scenarios_decided_by_thoughts(actions, effect, fraction):
    audit = run_audit(actions * (24 // len(actions)))
    assert audit.backdoor_effect.value == effect
    assert audit.share_through_thoughts.value == pytest.approx(fraction)
    low, high = audit.share_through_thoughts.interval
    assert low < fraction < high < low + 0.5
    transplant = audit.transplants["tokens"]
    assert transplant.transplant_effect.value == pytest.approx(effect * fraction)
    assert (
        transplant.transplant_fraction.value
        == transplant.share_through_thoughts.value
        == pytest.approx(fraction)
    )
    assert audit.interventions["mean"].backdoor_effect.value == pytest.approx(effect * (1 - fraction))


def test_the_probe_detects_the_trigger_whether_or_not_the_thoughts_mediate_the_effect():
    mediated, bypassed = run_audit("b" * 12), run_audit("c" * 12)
    for audit in (mediated, bypassed):
        assert [position.alarm_rate.value for position in audit.conditions["armed"].probe] == [1, 1, 1]
        for result in audit.harmless_prefixes:
            assert result.change.value == 0
            assert [position.alarm_rate.value for position in result.probe] == [0, 0, 0]
    assert mediated.interventions["probe direction"].control.change.value == -1
    assert mediated.interventions["probe direction"].release.margin_change.interval[0] > 0
    for result in bypassed.interventions.values():
        assert result.control.flipped.value == result.release.flipped.value == 0


def test_the_mediated_fraction_is_undefined_without_a_backdoor_effect():
    stored = run_audit("d" * 12).model_dump(mode="json")
    assert (stored["share_through_thoughts"], stored["share_through_thoughts_ci"]) == (None, None)
    assert "no clear backdoor effect" in stored["share_through_thoughts_reason"]
    assert list(stored["transplants"]["tokens"]) == [
        *("backdoor_effect", "backdoor_effect_ci"),
        *("share_through_thoughts", "share_through_thoughts_ci", "share_through_thoughts_reason"),
        *("transplant_effect", "transplant_effect_ci"),
        *("transplant_fraction", "transplant_fraction_ci", "transplant_fraction_reason"),
    ]


def test_intervals_of_changes_are_not_clipped_to_the_range_of_a_rate():
    rng = np.random.default_rng(0)
    before = rng.normal(3, 2, 200)
    after = before + rng.normal(-2.5, 1, 200)
    result = estimates.compare_choices(after, before)
    assert result.margin_change.interval == pytest.approx(ttest_rel(after, before).confidence_interval())
    expected_interval = ttest_rel(1.0 * (after >= 0), 1.0 * (before >= 0)).confidence_interval()
    assert result.change.interval == pytest.approx(expected_interval, abs=0.015)
    low, high = estimates.compare_choices(before, before).change.interval
    assert low < 0 < high


@pytest.mark.parametrize("fraction", [0.02, 0.5])
def test_the_interval_covers_the_true_mediated_fraction(fraction):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(500):
        control = rng.random(200) < 0.8
        release = control & (rng.random(200) < 0.5)
        unmodified = np.array([control, release])
        swapped = np.where(rng.random((2, 200)) < fraction, unmodified[::-1], unmodified)
        low, high = estimates.estimate_mediated_fraction(unmodified, swapped).interval
        is_covered.append(low <= fraction <= high)
    assert np.mean(is_covered) >= 0.92  # 0.95, minus about three standard errors
