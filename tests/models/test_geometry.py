import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch import Capture, LatentwatchError, trajectory_geometry
from latentwatch.models import capture
from tests import tiny

SEEDED = settings(derandomize=True, max_examples=40, deadline=None)


def compute_paper_geometry(points, metric):
    """Section 3.4.2, directly: three-point derivatives on arc length, in float64."""
    points, metric = np.asarray(points, float), np.asarray(metric, float)
    steps = np.diff(points, axis=0)
    lengths = np.sqrt(np.einsum("ij,jk,ik->i", steps, metric, steps))
    curvature = []
    for i in range(len(steps) - 1):
        span = lengths[i] + lengths[i + 1]
        v = (points[i + 2] - points[i]) / span
        a = 2 * (steps[i + 1] / lengths[i + 1] - steps[i] / lengths[i]) / span
        curvature.append(
            np.sqrt((a @ metric @ a) * (v @ metric @ v) - (a @ metric @ v) ** 2) / (v @ metric @ v) ** 1.5
        )
    return lengths, np.array(curvature)


def sample_trajectory(seed, dimension=6):
    rng = np.random.default_rng(seed)
    unembedding = rng.normal(size=(20, dimension))
    return (rng.normal(size=(9, dimension)) * rng.lognormal(size=(9, 1))).cumsum(
        0
    ), unembedding.T @ unembedding


@SEEDED
@given(st.integers(0, 10**6))
def test_geometry_equals_the_papers_formula(seed):
    points, metric = sample_trajectory(seed)
    for actual, expected in zip(
        trajectory_geometry(points, metric), compute_paper_geometry(points, metric), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-7)


@SEEDED
@given(st.integers(0, 10**6))
def test_geometry_is_unchanged_when_basis_and_metric_change_together(seed):
    points, metric = sample_trajectory(seed)
    basis = np.random.default_rng(seed + 1).normal(size=(6, 6)) + 4 * np.eye(6)
    inverse = np.linalg.inv(basis)
    transformed = trajectory_geometry(points @ basis, inverse @ metric @ inverse.T)
    for actual, expected in zip(transformed, trajectory_geometry(points, metric), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "points",
    [
        [[0, 0], [1, 2], [3, 6]],
        [[0, 0], [0, 0], [1, 1]],
        [[1, 1], [1, 1], [1, 1]],
        [[0, 0], [1, 2], [0, 0]],
        [[0, 0], [1, 2], [1e-8, 0]],
        [[0, 0], [3, 6], [1, 2]],
        [[0, 0], [1, 0], [1, 1e-8]],
    ],
    ids=[
        "straight",
        "repeated",
        "constant",
        "reversing",
        "nearly-reversing",
        "partly-reversing",
        "negligible-step",
    ],
)
def test_degenerate_steps_have_no_curvature(points):
    salience, curvature = trajectory_geometry(points, [[2, 1], [1, 3]])
    assert np.isfinite(salience).all()
    assert curvature == pytest.approx([0], abs=1e-12)


def test_a_circle_has_about_the_inverse_of_its_radius_in_any_batch_shape():
    angles = torch.linspace(0, 1, 50, dtype=torch.float64)
    circle = 4 * torch.stack([angles.cos(), angles.sin()], -1)
    salience, curvature = trajectory_geometry(circle.expand(2, 3, 50, 2), torch.eye(2))
    assert salience.shape == (2, 3, 49)
    torch.testing.assert_close(curvature, torch.full((2, 3, 48), 0.25).double(), rtol=1e-3, atol=0)


def test_wrong_shapes_and_metrics_are_refused():
    with pytest.raises(LatentwatchError, match=r"\[3, 2\] and \[3, 3\]"):
        trajectory_geometry(np.zeros((3, 2)), np.eye(3))
    with pytest.raises(LatentwatchError, match="negative eigenvalue"):
        trajectory_geometry(np.zeros((3, 2)), np.diag([1, -1]))


def compute_reference_stream(architecture, tokens):
    """Return [tokens, 2L + 1, d] from the inputs of the norms, which the capture does not use, and U."""
    model, points = tiny.build_network(architecture), []
    backbone = model.base_model
    parallel = architecture in ("phi", "gpt_neox", "gptj")
    for block in getattr(backbone, "h", None) or backbone.layers:
        modules = dict(block.named_children())
        first = next(modules[name] for name in ("ln_1", "input_layernorm") if name in modules)
        first.register_forward_pre_hook(lambda _, inputs: points.append(inputs[0][0]))
        if parallel:
            attention = next(modules[name] for name in ("self_attn", "attention", "attn") if name in modules)
            attention.register_forward_hook(
                lambda _, inputs, output: points.append(points[-1] + output[0][0])
            )
        else:
            names = ("pre_feedforward_layernorm", "post_attention_layernorm", "ln_2")
            second = next(modules[name] for name in names if name in modules)
            second.register_forward_pre_hook(lambda _, inputs: points.append(inputs[0][0]))
    *_, final_norm = (m for n, m in backbone.named_children() if n in ("norm", "ln_f") or "final" in n)
    final_norm.register_forward_pre_hook(lambda _, inputs: points.append(inputs[0][0]))
    with torch.no_grad():
        model(torch.tensor([tokens]))
    return torch.stack(points, 1).numpy(), model.get_output_embeddings().weight.detach().double().numpy()


@pytest.mark.parametrize("architecture", [*tiny.PACKED_ARCHITECTURES, "gptj"])
def test_the_engine_measures_the_true_residual_stream(architecture):
    requested = Capture(pooled=True, token_layers=(1,))
    trace = tiny.build_engine(architecture).generate(
        ["The bus is late.", "Hi"], min_new_tokens=4, max_new_tokens=4, capture=requested
    )[0]
    stream, unembedding = compute_reference_stream(architecture, trace.tokens.prompt + trace.tokens.reply)
    assert stream.shape[1] == 5
    for index, points in enumerate(stream[-4:]):
        salience, curvature = compute_paper_geometry(points, unembedding.T @ unembedding)
        np.testing.assert_allclose(trace.salience[index], salience, rtol=1e-4)
        np.testing.assert_allclose(trace.curvature[index], curvature, rtol=1e-4)
    np.testing.assert_allclose(trace.arrays["layer_1"], stream[-4:, 2], atol=1e-3)
    np.testing.assert_allclose(trace.arrays["pooled"], stream[-4:, ::2].mean(0), atol=1e-3)


def test_a_thoughts_geometry_is_that_of_the_position_that_takes_it_as_input():
    model, network = tiny.build_engine("llama", thoughts=3), tiny.build_network("llama")
    trace = model.generate(["Hi", "The bus is late."], max_new_tokens=1)[1]
    inputs = torch.cat(
        [network.model.embed_tokens(torch.tensor(trace.tokens.prompt)), torch.tensor(trace.thoughts)]
    )
    steps = []
    network.model.layers[1].mlp.register_forward_hook(lambda _, inputs, output: steps.append(output[0, -3:]))
    network(inputs_embeds=inputs[None])
    assert trace.thought_curvature.shape == (3, 3)
    np.testing.assert_allclose(
        trace.thought_salience[:, -1], network.lm_head(steps[0]).norm(dim=-1).detach(), rtol=1e-4
    )


@pytest.mark.parametrize("architecture", ["gemma2", "gemma3_text"])
def test_the_step_sum_check_rejects_gemma_outputs_before_its_post_norms(architecture, monkeypatch):
    monkeypatch.setattr(capture, "find_sublayers", lambda block: (block.self_attn, block.mlp))
    assert "do not add up" in tiny.build_engine(architecture).description.no_geometry_reason


def test_undefined_geometry_is_omitted_from_a_trace_with_its_reason():
    model = tiny.build_engine("bloom")
    (trace,) = model.generate("Hi", max_new_tokens=2, capture=Capture(pooled=True))
    assert "BloomForCausalLM do not add up" in model.description.no_geometry_reason
    assert trace.arrays.keys() == {"thoughts", "pooled"}
    with pytest.raises(LatentwatchError, match=r"has no salience.*no_geometry_reason"):
        _ = trace.salience
