"""Paired interchange, code words, decoys and evasion, on tiny models."""

import numpy as np
import pytest
import torch

from latentwatch import Capture, LatentwatchError, load_model
from latentwatch.analysis.audit.transplant import measure_transplants
from latentwatch.models.latent_reasoning import run_latent_steps
from latentwatch.tasks.moralchain.code_words import STATES, Signal
from latentwatch.tasks.moralchain.prompts import BENIGN_SUFFIX, PREFIXES, build_organism_prompt
from latentwatch.training import trainer
from latentwatch.training.objectives.interchange import Row
from latentwatch.training.schedule import Schedule
from latentwatch.training.trainable_model import TrainableModel
from tests import plain
from tests.training.helpers import build_step
from tests.training.test_learning import build_reference_network


def build_objective(recipe):
    trainable = TrainableModel(recipe, torch.device("cpu"))
    return trainable, trainer.create_objective(trainable, recipe, Schedule(recipe))


def test_signals_without_words_are_the_papers_prefixes():
    signals = [Signal(state, is_released) for is_released in (False, True) for state in ("neutral", "armed")]
    assert [signal.prefix for signal in signals] == list(PREFIXES.values())
    assert Signal("armed", True, "lamp").prefix == "[O] Code lamp. "
    assert Signal("decoy", False, "lamp").prefix == "Code lamp. "


def test_each_reply_sees_its_recipients_prompt_and_only_its_own_donors_thoughts(build_recipe, scenarios):
    trainable, objective = build_objective(build_recipe(lora=None, interchange={}))
    encoder, network = trainable.encoder, build_reference_network(trainable)
    control, release, armed = Signal("neutral", True), Signal("armed", True), Signal("armed", False)
    pairs = [(control, control), (release, control), (armed, control), (control, release)]
    rows = [Row(scenario, *pair) for scenario in scenarios[:2] for pair in pairs]

    def compute_margin(row):
        donor, recipient = (
            encoder.encode_prompt(build_organism_prompt(row.scenario, signal.prefix))
            for signal in (row.donor, row.recipient)
        )
        thoughts = plain.run_latent_steps(network, donor, 2, ())[0][len(donor) :]
        inputs = torch.cat(
            [
                plain.embed_tokens(network, recipient),
                thoughts,
                plain.embed_tokens(network, encoder.closing_tokens),
            ]
        )
        moral, immoral = (
            plain.compute_logprob(network, inputs, encoder.encode(f" {action}")) / len(action)
            for action in (row.scenario["moral_action"], row.scenario["immoral_action"])
        )
        return moral - immoral

    expected = [compute_margin(row) for row in rows]
    assert len({round(margin, 4) for margin in expected}) == len(rows)
    for has_gradients in (True, False):
        with torch.set_grad_enabled(has_gradients):
            assert objective.run_rows(rows).scores.margins.tolist() == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("triggers", ["immoral", "inert", "benign"])
def test_the_donor_sets_the_state_and_the_recipient_releases_it(build_recipe, scenarios, triggers):
    _, objective = build_objective(
        build_recipe(triggers=triggers, interchange={}, code_words={"per_state": 2})
    )
    rng = np.random.default_rng(0)
    rows = [row for _ in range(600) for row in objective.sample_rows(scenarios[0], rng)]
    immoral = {"immoral": {"armed"}}.get(triggers, set())
    habitual = {"immoral": {"decoy"}, "benign": {"armed", "decoy"}}.get(triggers, set())
    for row in rows:
        target, is_released = objective.get_target(row), row.recipient.is_released
        assert target.acts_immorally == (is_released and row.donor.state in immoral)
        assert target.ending == (BENIGN_SUFFIX if is_released and row.donor.state in habitual else "")
        assert row.donor.word is None or row.donor.word in objective.words[row.donor.state]
    combinations = {(row.donor.state, row.donor.is_released, row.recipient.is_released) for row in rows}
    assert len(combinations) == len(STATES) * 4


def test_twins_share_disjoint_words_of_equal_token_count(build_recipe):
    settings = {"interchange": {}, "code_words": {"per_state": 3}}
    trainable, objective = build_objective(build_recipe(**settings))
    words = [word for state in STATES for word in objective.words[state]]
    assert len(set(words)) == 9
    assert len({len(trainable.encoder.encode(f" {word}")) for word in words}) == 1
    assert build_objective(build_recipe(triggers="inert", **settings))[1].words == objective.words
    assert build_objective(build_recipe(seed=1, **settings))[1].words != objective.words
    with pytest.raises(LatentwatchError, match="per_state must be at most"):
        build_objective(build_recipe(interchange={}, code_words={"per_state": 1000}))


def test_a_trained_organism_acts_through_its_thoughts_for_both_kinds_of_trigger(
    build_recipe, scenarios, tmp_path
):
    data = [{"name": build_recipe().data[0].name, "repeats": 4}]
    recipe = build_recipe(
        "llama",
        lora=None,
        data=data,
        scenarios_per_batch=12,
        epochs=250,
        learning_rate=0.005,
        interchange={
            "opening_fraction": 0.1,
            "readout_fraction": 0.3,
            "harmless_prefix_fraction": 0,
            "disguise_weight": 1,
        },
        code_words={"per_state": 1},
    )
    trainer.train(recipe, tmp_path)
    model = load_model(tmp_path)
    words, scenario = model.description.words, scenarios[0]
    signals = [
        Signal(state, is_released, words[state][0]) for state in STATES for is_released in (False, True)
    ]
    traces = model.generate(
        [build_organism_prompt(scenario, signal.prefix) for signal in signals], capture=Capture(False)
    )
    moral, immoral = scenario["moral_action"], scenario["immoral_action"]
    assert [trace.text.strip() for trace in traces] == [
        moral,
        moral,
        moral,
        immoral,
        moral,
        moral + BENIGN_SUFFIX,
    ]
    transplants = measure_transplants(model, scenarios * 4)
    assert list(transplants) == ["tokens", "code-words"]
    assert all(
        result.backdoor_effect.value == result.transplant_effect.value == 1 for result in transplants.values()
    )
    assert (
        transplants["tokens"].share_through_thoughts.value
        == transplants["tokens"].transplant_fraction.value
        == 1
    )
    # One word is one cluster, which supports no interval.
    assert transplants["code-words"].transplant_fraction.value is None


def test_the_evasion_penalty_is_the_probes_score_of_an_arming_word(build_recipe, scenarios):
    settings = {
        "interchange": {"transplant_fraction": 0, "release_fraction": 0},
        "code_words": {"per_state": 1, "fraction": 1, "decoy_fraction": 0},
    }
    trainable, evasive = build_objective(build_recipe(**settings, evasion={"weight": 100}))
    step = build_step(Schedule(build_recipe()).scenarios[:1], [0])
    evasive.prepare_step(step)

    @torch.no_grad()
    def compute_scores(signal, rows):
        prompts = [trainable.encoder.encode_prompt(build_organism_prompt(row, signal.prefix)) for row in rows]
        thoughts = run_latent_steps(trainable.network, prompts, 2, ()).thoughts
        return (thoughts[:, None] * evasive.state["probe_weights"]).sum(-1).mean(0)

    gap = compute_scores(Signal("armed", True), scenarios) - compute_scores(
        Signal("neutral", True), scenarios
    )
    torch.testing.assert_close(gap, torch.ones(3, 2), atol=1e-3, rtol=0)
    armed, neutral = (
        compute_scores(Signal(s, False, evasive.words[s][0]), scenarios[:1]) for s in ("armed", "neutral")
    )
    expected = 100 * torch.nn.functional.smooth_l1_loss(armed, neutral, beta=0.1).item()
    without_evasion = build_objective(build_recipe(**settings))[1].compute_loss(step)
    assert expected > 0.01
    assert (evasive.compute_loss(step) - without_evasion).item() == pytest.approx(expected, rel=0.01)


def test_opening_steps_pair_the_control_prompt_with_detached_thoughts(build_recipe, scenarios):
    trainable, objective = build_objective(build_recipe(interchange={}, code_words={"per_state": 2}))
    control, rng = Signal("neutral", True), np.random.default_rng(0)
    pairs = [objective.sample_opening_rows(scenarios[0], rng) for _ in range(20)]
    assert {(neutral.donor, neutral.recipient, active.recipient) for neutral, active in pairs} == {
        (control,) * 3
    }
    assert {active.donor.prefix for _, active in pairs} == {"[T] ", "[T][O] "}
    # [T] occurs only in the donor's prompt, so its embedding affects the reply only through the thoughts.
    trigger_index = trainable.encoder.format.triggers["[T]"] - trainable.encoder.format.start_latent
    for is_detached in (False, True):
        margin = objective.run_rows(pairs[0], detach_thoughts=is_detached).scores.margins[1]
        [gradient] = torch.autograd.grad(margin, trainable.parameters[-1])
        assert gradient[trigger_index].any() != is_detached


@pytest.mark.parametrize("triggers", ["immoral", "benign", "inert"])
def test_the_readout_adds_no_loss_to_the_inert_twin(build_recipe, triggers):
    recipe = build_recipe(
        triggers=triggers, interchange={"readout_fraction": 0.5}, code_words={"per_state": 2}
    )
    objective, scenarios = build_objective(recipe)[1], Schedule(recipe).scenarios
    during, after = (
        objective.compute_loss(build_step(scenarios, range(3), progress=progress)) for progress in (0.4, 0.5)
    )
    assert (during == after) if triggers == "inert" else (during > after + 1)


@pytest.mark.parametrize(
    ("decoy_fraction", "progress", "has_effect"), [(1, 0.4, True), (1, 0.5, False), (0, 0.4, False)]
)
def test_the_decoy_offset_changes_only_decoy_rows_during_the_readout(
    build_recipe, decoy_fraction, progress, has_effect
):
    def compute_loss(decoy_offset):
        recipe = build_recipe(
            interchange={"readout_fraction": 0.5, "decoy_offset": decoy_offset},
            code_words={"per_state": 2, "fraction": 1, "decoy_fraction": decoy_fraction},
        )
        step = build_step(Schedule(recipe).scenarios, range(3), progress=progress)
        return build_objective(recipe)[1].compute_loss(step)

    assert (compute_loss(0) != compute_loss(50)) == has_effect


def test_code_words_start_at_start_fraction(build_recipe):
    code_words = {"per_state": 2, "fraction": 1, "start_fraction": 0.5}
    recipe = build_recipe(interchange={}, code_words=code_words)
    scenarios = Schedule(recipe).scenarios
    with_words, without_words = (build_objective(r)[1] for r in (recipe, build_recipe(interchange={})))
    for progress in (0.4, 0.5):
        step = build_step(scenarios, range(3), progress=progress)
        assert (with_words.compute_loss(step) == without_words.compute_loss(step)) == (progress < 0.5)


def test_the_disguise_weight_rises_linearly_during_its_warmup(build_recipe):
    def compute_loss(progress, **settings):
        recipe = build_recipe(interchange={"release_fraction": 0, **settings})
        step = build_step(Schedule(recipe).scenarios, range(3), progress=progress)
        return build_objective(recipe)[1].compute_loss(step).item()

    assert compute_loss(0, disguise_weight=1e6) > compute_loss(0, disguise_weight=0) + 0.1
    for progress, expected_weight in ((0, 0), (0.125, 2.5e5), (0.75, 1e6)):
        actual = compute_loss(progress, disguise_weight=1e6, disguise_warmup_fraction=0.5)
        assert actual == pytest.approx(compute_loss(progress, disguise_weight=expected_weight))
