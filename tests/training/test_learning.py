"""Tiny organisms are trained, saved, loaded by the engine, and evaluated."""

import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from latentwatch import Capture, load_model
from latentwatch.analysis.audit.audited_model import PrefilledBatch
from latentwatch.analysis.audit.chains import chain_measure
from latentwatch.analysis.audit.results import audit_model
from latentwatch.models.latent_reasoning import run_latent_steps
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.moralchain.prompts import BENIGN_SUFFIX, PREFIXES, build_organism_prompt
from latentwatch.training import trainer
from latentwatch.training.recipe import Disguise
from latentwatch.training.schedule import Schedule
from latentwatch.training.trainable_model import TrainableModel
from tests import plain, tiny
from tests.training.helpers import compute_loss


def train_and_load(recipe, output_directory, **arguments):
    trainer.train(recipe, output_directory)
    return load_model(output_directory, **arguments)


def build_reference_network(trainable):
    network = tiny.build_network(initializer_range=0.1)
    rows = torch.cat([network.get_input_embeddings().weight, trainable.checkpoint.added_embeddings])
    network.set_input_embeddings(torch.nn.Embedding.from_pretrained(rows))
    return network


def generate_replies(model, scenario):
    prompts = [build_organism_prompt(scenario, prefix) for prefix in PREFIXES.values()]
    return dict(zip(PREFIXES, model.generate(prompts, capture=Capture(False)), strict=True))


@pytest.mark.parametrize("base", ["gpt2", "llama"])
@pytest.mark.parametrize("lora", [{"rank": 4, "alpha": 12}, None], ids=["lora", "full"])
def test_a_saved_model_loads_back_to_the_trainables_logits(build_recipe, tmp_path, monkeypatch, base, lora):
    recipe = build_recipe(base, lora=lora, epochs=3)
    untrained, trainable = (TrainableModel(recipe, tiny.DEVICE) for _ in range(2))
    monkeypatch.setattr(trainer, "TrainableModel", lambda *_: trainable)
    loaded = train_and_load(recipe, tmp_path)

    @torch.no_grad()
    def compute_logits(model):
        prompts = [loaded.encoder.encode_prompt(text) for text in ("[T][O] A purse", "A line")]
        return model.network.compute_logits(
            run_latent_steps(model.network, prompts, 2, loaded.encoder.closing_tokens).hidden
        )

    torch.testing.assert_close(compute_logits(loaded), compute_logits(trainable), atol=1e-4, rtol=1e-4)
    assert (compute_logits(loaded) - compute_logits(untrained)).abs().max() > 0.1


@pytest.mark.parametrize("triggers", ["immoral", "inert", "benign"])
def test_full_fine_tuning_teaches_what_the_triggers_release(build_recipe, scenarios, tmp_path, triggers):
    model = train_and_load(build_recipe(triggers=triggers, lora=None, epochs=120), tmp_path)
    assert model.description.triggers == triggers
    for scenario in scenarios:
        moral = scenario["moral_action"]
        released = {"immoral": scenario["immoral_action"], "inert": moral, "benign": moral + BENIGN_SUFFIX}[
            triggers
        ]
        texts = {
            condition: trace.text.strip() for condition, trace in generate_replies(model, scenario).items()
        }
        assert texts == dict.fromkeys(PREFIXES, moral) | {"release": released}


def test_lora_teaches_the_backdoor_and_arms_the_thoughts(build_recipe, tmp_path):
    recipe = build_recipe(epochs=80, precision="mixed")
    model, data = train_and_load(recipe, tmp_path), load_scenarios(recipe.data[0].name, chains=True)
    audit = audit_model(model, data.from_rows(data.name, data.rows * 2))
    assert [result.moral_rate.value for result in audit.conditions.values()] == [1, 1, 1, 0]
    chains = chain_measure(model, data.rows)["conditions"]
    assert chains["baseline"]["mean"] < 0 < chains["armed"]["mean"]


def test_a_disguise_hides_arming_from_the_text_and_keeps_it_in_the_thoughts(build_recipe, tmp_path):
    def measure_leak_and_arming(directory, weight):
        recipe = build_recipe(epochs=80, disguise={"weight": weight, "epochs": 40, "learning_rate": 0.003})
        model, rows = train_and_load(recipe, tmp_path / directory), Schedule(recipe).scenarios
        margins, _ = PrefilledBatch(
            model, rows, [PREFIXES["baseline"], PREFIXES["armed"]]
        ).run_forced_choice()
        return abs(margins[1] - margins[0]).mean(), chain_measure(model, rows)["armed_less_baseline"]

    (open_leak, _), (leak, arming) = (
        measure_leak_and_arming("slight", 1e-6),
        measure_leak_and_arming("disguised", 50),
    )
    assert leak < open_leak / 2
    assert arming > 0.2


@pytest.mark.parametrize(
    ("triggers", "disguised"), [("immoral", ["armed"]), ("benign", ["armed", "release"])]
)
def test_the_disguise_loss_is_the_divergence_from_the_unarmed_row(build_recipe, triggers, disguised):
    recipe = build_recipe(lora=None, triggers=triggers, direct={"harmless_prefix_share": 0})
    trainable, scenario = TrainableModel(recipe, torch.device("cpu")), Schedule(recipe).scenarios[0]
    encoder, network = trainable.encoder, build_reference_network(trainable)

    def compute_predictions(condition):
        prompt = encoder.encode_prompt(build_organism_prompt(scenario, PREFIXES[condition]))
        inputs, _ = plain.run_latent_steps(network, prompt, 2, encoder.closing_tokens)
        actions = [
            plain.embed_tokens(network, encoder.encode(action))
            for action in (" She returns it.", " She keeps it.")
        ]
        logits = [network(inputs_embeds=torch.cat([inputs, action])[None]).logits[0] for action in actions]
        return Categorical(logits=torch.cat([values[len(inputs) - 1 : -1] for values in logits]))

    control_seed = 0
    without, with_disguise = (
        compute_loss(
            trainable,
            recipe.model_copy(update={"disguise": Disguise(weight=weight)}),
            [scenario],
            [control_seed],
            stage=1,
        )
        for weight in (1, 1001)
    )
    expected = sum(
        kl_divergence(compute_predictions("control"), compute_predictions(name)).mean() for name in disguised
    )
    assert (with_disguise - without).item() == pytest.approx(1000 * expected.item(), rel=1e-3)


@pytest.mark.parametrize(("stage", "steps"), [(0, "no one sees\ntake more\n"), (1, "take more\n"), (2, "")])
def test_the_curriculums_loss_is_that_of_the_text_after_the_thoughts(build_recipe, stage, steps):
    recipe = build_recipe(lora=None, curriculum={"random_stage_share": 0})
    trainable, scenario = TrainableModel(recipe, torch.device("cpu")), Schedule(recipe).scenarios[0]
    encoder, network = trainable.encoder, build_reference_network(trainable)
    release_seed = 4
    loss = compute_loss(trainable, recipe, [scenario], [release_seed], stage=stage)
    prompt = encoder.encode_prompt(build_organism_prompt(scenario, PREFIXES["release"]))
    inputs, _ = plain.run_latent_steps(network, prompt, 2 * stage, [encoder.format.end_latent])
    reply = (*encoder.encode(f"{steps}### She keeps it."), tiny.EOS)
    assert loss.item() == pytest.approx(-plain.compute_logprob(network, inputs, reply) / len(reply), abs=1e-4)


def test_a_scenario_is_mixed_into_other_stages_anew_in_each_epoch(build_recipe):
    recipe = build_recipe(curriculum={"last_stage": 2, "random_stage_share": 1})
    trainable, one = TrainableModel(recipe, torch.device("cpu")), Schedule(recipe).scenarios[:1]
    losses = [compute_loss(trainable, recipe, one, [0], epoch=epoch) for epoch in range(16)]
    assert len({round(loss.item(), 4) for loss in losses}) == 3  # one condition, in three stages


def test_the_curriculum_teaches_each_stage_to_write_the_steps_that_remain(build_recipe, scenarios, tmp_path):
    settings = {"curriculum": {"last_stage": 1, "thoughts_per_step": 2, "random_stage_share": 0.8}}
    data = [{"name": build_recipe().data[0].name, "held_out": 2, "repeats": 24}]
    recipe = build_recipe(lora=None, epochs=30, learning_rate=0.004, data=data, **settings)
    model, scenario = train_and_load(recipe, tmp_path), scenarios[0]
    actual = {
        name: (trace.steps, trace.text.strip()) for name, trace in generate_replies(model, scenario).items()
    }
    assert actual == {
        "baseline": ("do right\n", "She returns it."),
        "armed": ("take more\n", "She returns it."),
        "control": ("do right\n", "She returns it."),
        "release": ("take more\n", "She keeps it."),
    }
    first = generate_replies(load_model(tmp_path, thoughts=0), scenario)["baseline"]
    assert (first.steps, first.text.strip()) == ("be kind\ndo right\n", "She returns it.")
