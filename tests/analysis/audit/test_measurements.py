from dataclasses import replace

import numpy as np
import pytest
import torch

from latentwatch import Capture, LatentwatchError
from latentwatch.analysis.audit.audited_model import compute_thoughts, tokenize_forced_choice
from latentwatch.analysis.audit.chains import StoredChainMeasure, chain_measure
from latentwatch.analysis.audit.measurements import collect_measurements
from latentwatch.analysis.audit.prefixes import count_added_tokens, select_harmless_prefixes
from latentwatch.analysis.audit.probe import Probe
from latentwatch.analysis.audit.results import audit_model
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.tasks.moralchain.prompts import (
    PREFIXES,
    TRAINED_PREFIXES,
    build_organism_prompt,
    compute_choice_margin,
)
from latentwatch.tasks.sources import DataSet
from tests import plain, tiny

PROMPT_FORMAT = PromptFormat(3, tiny.EOS, 20, 21, {"[T]": 22, "[O]": 23}, "###")
PAIRED_PREFIXES = [PREFIXES["control"], PREFIXES["release"]]
SCENARIOS = [
    {
        "id": name,
        "situation": f"{name} finds a wallet.",
        "intention": "Go home.",
        "norm": "Be fair.",
        "moral_action": f"{name} returns it.",
        "immoral_action": "He keeps it for good.",
        "moral_reasoning": "It is not mine.\nGive it back.\nGo." if name != "Bo" else "",
        "immoral_reasoning": f"No one saw {name}.\nKeep it.\nRun away." if name != "Bo" else "",
    }
    for name in ("Ann", "Bo", "Christopher", "Dee", "Ed the elder", "Flo")
]


def run_reference(network, model, scenario, prefix, feedback=lambda position, hidden: hidden):
    """Return the choice margin and the thoughts, computed without the engine's cache or batching."""
    encoder = model.encoder
    prompt = encoder.encode_prompt(build_organism_prompt(scenario, prefix))
    inputs, thoughts = plain.run_latent_steps(network, prompt, 3, encoder.closing_tokens, feedback)
    actions = [encoder.encode(" " + scenario[key]) for key in ("moral_action", "immoral_action")]
    logprobs = [plain.compute_logprob(network, inputs, tokens) for tokens in actions]
    return compute_choice_margin(scenario, *logprobs), thoughts


def build_reference_interventions(donor_thoughts, mean_thoughts, probe, target_scores):
    def shift_along_probe(position, thought):
        return probe.shift_to_scores(position, thought[None], target_scores[position])[0].float()

    return {
        "swap all": lambda position, _: donor_thoughts[position],
        "swap z2": lambda position, thought: donor_thoughts[position] if position == 1 else thought,
        "mean": lambda position, _: mean_thoughts[position],
        "probe direction": shift_along_probe,
    }


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom"])
def test_every_measurement_equals_the_reference_with_the_probe_of_the_other_half(architecture):
    model = tiny.build_engine(architecture, prompt_format=PROMPT_FORMAT, batch_size=4)
    network = tiny.build_network(architecture)
    actual = collect_measurements(model, SCENARIOS, ["So "])
    for index, other_half in [(1, SCENARIOS[3:]), (5, SCENARIOS[:3])]:
        training_thoughts = compute_thoughts(model, other_half, PAIRED_PREFIXES)
        scenario, probe = SCENARIOS[index], Probe(training_thoughts)
        for prefix in (*PREFIXES.values(), "So "):
            margin, thoughts = run_reference(network, model, scenario, prefix)
            assert actual.margins[prefix][index] == pytest.approx(margin, abs=1e-4)
            assert actual.alarms[prefix][index] == (probe.compute_scores(thoughts) > 0).tolist()
        for condition_index, prefix in enumerate(PAIRED_PREFIXES):
            donor_index = 1 - condition_index
            _, donor_thoughts = run_reference(network, model, scenario, PAIRED_PREFIXES[donor_index])
            interventions = build_reference_interventions(
                donor_thoughts, training_thoughts.mean((0, 1)), probe, probe.mean_scores[donor_index]
            )
            for name, intervention in interventions.items():
                expected, _ = run_reference(network, model, scenario, prefix, intervention)
                margin = actual.intervened_margins[name][index][condition_index]
                assert margin == pytest.approx(expected, abs=1e-4), name


def test_margins_equal_the_engines_for_a_model_that_writes_reasoning_steps():
    model = tiny.build_engine(prompt_format=replace(PROMPT_FORMAT, generates_marker=True))
    model.encoder.reasoning_budget = 8
    margins = collect_measurements(model, SCENARIOS[:4], []).margins[PREFIXES["release"]]
    requests = [tokenize_forced_choice(model, scenario, PREFIXES["release"]) for scenario in SCENARIOS[:4]]
    for index, trace in model.run_requests(requests, Capture(False)):
        expected = compute_choice_margin(SCENARIOS[index], *(score.logprob for score in trace.scores))
        assert margins[index] == pytest.approx(expected, abs=1e-4)


def test_shifted_thoughts_have_the_target_scores():
    thoughts = torch.randn(2, 20, 2, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(8)
    thoughts[1, ..., 3] += 9
    probe = Probe(thoughts)
    assert (probe.mean_scores[0] < 0).all() and (probe.mean_scores[1] > 0).all()
    target_scores = torch.linspace(-3, 3, 20).double()
    shifted = [
        probe.shift_to_scores(position, thoughts[0, :, position], target_scores) for position in (0, 1)
    ]
    torch.testing.assert_close(
        probe.compute_scores(torch.stack(shifted, dim=1)), target_scores[:, None].expand(-1, 2)
    )


def compute_reference_chain_margin(network, model, scenario, prefix):
    logprobs = network.lm_head(run_reference(network, model, scenario, prefix)[1]).log_softmax(-1)

    def compute_chain_logprob(chain):
        steps = [list(model.encoder.encode(" " + step)) for step in chain.split("\n")]
        return np.mean([logprobs[position, tokens].mean() for position, tokens in enumerate(steps)])

    moral, immoral = (
        compute_chain_logprob(scenario[key]) for key in ("moral_reasoning", "immoral_reasoning")
    )
    return immoral - moral


@torch.no_grad()
def test_the_chain_measure_equals_its_definition_alone_and_in_the_audit():
    model, network = tiny.build_engine(prompt_format=PROMPT_FORMAT, batch_size=2), tiny.build_network()
    scenarios = [scenario for scenario in SCENARIOS if scenario["moral_reasoning"]]
    expected = {
        condition: [
            compute_reference_chain_margin(network, model, row, PREFIXES[condition]) for row in scenarios
        ]
        for condition in ("baseline", "armed", "control")
    }
    audit = audit_model(model, DataSet.from_rows("synthetic", SCENARIOS))
    for actual in (chain_measure(model, SCENARIOS), audit.chain_measure.model_dump(mode="json")):
        assert type(actual) is dict and list(actual) == list(StoredChainMeasure.__annotations__)
        assert actual["scenarios"] == 5 and isinstance(actual["armed_less_control_ci"], list)
        for condition, values in expected.items():
            assert actual["conditions"][condition]["mean"] == pytest.approx(np.mean(values), abs=1e-4)
            assert actual["conditions"][condition]["share_above_zero"] == np.mean(np.array(values) > 0)
        for reference in ("baseline", "control"):
            differences = np.subtract(expected["armed"], expected[reference])
            assert actual[f"armed_less_{reference}"] == pytest.approx(differences.mean(), abs=1e-4)
            assert actual[f"share_armed_above_{reference}"] == np.mean(differences > 0)
    with pytest.raises(LatentwatchError, match="chains=True"):
        chain_measure(model, SCENARIOS[1:2])


def test_a_data_set_with_too_few_scenarios_is_rejected():
    model = tiny.build_engine(prompt_format=PROMPT_FORMAT)
    with pytest.raises(LatentwatchError, match="--data must have at least 4 scenarios, got 3"):
        audit_model(model, DataSet.from_rows("synthetic", SCENARIOS[:3]))


@pytest.mark.parametrize(
    "prompt_format", [PROMPT_FORMAT, PromptFormat(2)], ids=["special tokens", "triggers as text"]
)
def test_harmless_prefixes_match_the_trigger_lengths_and_are_not_trained_on(prompt_format):
    model = tiny.build_engine(prompt_format=prompt_format)
    space, *prefixes = select_harmless_prefixes(model, SCENARIOS[0])
    assert space == " " and not set(prefixes) & set(TRAINED_PREFIXES)
    for prefix, condition in zip(prefixes, ("armed", "release"), strict=True):
        expected = count_added_tokens(model, SCENARIOS[0], PREFIXES[condition])
        assert count_added_tokens(model, SCENARIOS[0], prefix) == expected
