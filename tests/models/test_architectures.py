"""Sweeps architectures: the engine's batches against transformers' unbatched, uncached forward pass."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from latentwatch import AddDirection, Capture, LatentwatchError, load_model
from latentwatch.models.checkpoints import Checkpoint
from latentwatch.models.engine import LatentModel
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.packed_attention import PACKED_MODEL_TYPES
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Request, Sampling
from tests import tiny

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
WINDOWED = GROUPED | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ROUTED_EXPERTS = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
DELTA_NET = GROUPED | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
DELTA_EXPERTS = DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 16}
PER_LAYER = WINDOWED | {
    "num_hidden_layers": 4,
    "layer_types": WINDOWED["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": tiny.VOCABULARY_SIZE,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 3.0,
}
LLAMA4 = (
    GROUPED
    | LOCAL_EXPERTS
    | {
        "intermediate_size_mlp": 48,
        "no_rope_layers": [1, 0],
        "attention_chunk_size": 5,
        "floor_scale": 4,
        "attn_scale": 0.5,
    }
)
MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 256.0,
    "original_max_position_embeddings": 4,
    "llama_4_scaling_beta": 0.5,
}

# By batching mode: each architecture's configuration.
ARCHITECTURES = {
    "packed": {
        "cohere2": {"num_key_value_heads": 2, "sliding_window": 6, "layer_types": WINDOWED["layer_types"]},
        "glm4": GROUPED,
        "glm4_moe": GROUPED | ROUTED_EXPERTS,
        "gpt_oss": WINDOWED | LOCAL_EXPERTS,
        "granite": {"residual_multiplier": 0.5, "logits_scaling": 2.0, "embedding_multiplier": 3.0},
        "llama4_text": LLAMA4,
        "ministral3": GROUPED | {"rope_parameters": MINISTRAL_ROPE},
        "mixtral": GROUPED | LOCAL_EXPERTS | {"sliding_window": 6},
        "olmo": {"clip_qkv": 1.0},
        "olmo2": {"num_key_value_heads": 2},
        "olmo3": WINDOWED,
        "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
        "qwen3_moe": GROUPED | EXPERTS | {"use_sliding_window": True, "sliding_window": 6},
        "smollm3": WINDOWED | {"use_sliding_window": True, "no_rope_layers": [0, 1]},
    },
    "padded": {
        "bloom": {},
        "deepseek_v3": ROUTED_EXPERTS
        | {
            "num_key_value_heads": 4,
            "kv_lora_rank": 8,
            "q_lora_rank": 8,
            "qk_rope_head_dim": 4,
            "qk_nope_head_dim": 8,
            "v_head_dim": 6,
        },
        "falcon": {},
        "gemma3n_text": PER_LAYER | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4},
        "gemma4_text": PER_LAYER | {"global_head_dim": 16},
        "gemma4_text/moe": WINDOWED
        | {
            "global_head_dim": 16,
            "hidden_size_per_layer_input": 0,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
        },
        "hyperclovax": {"logits_scaling": 2.0},  # multiplies its logits, where Granite divides
        "jamba": {"num_key_value_heads": 2, "num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
        "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"], "conv_bias": False},
        "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
        "qwen3_5_moe_text": DELTA_EXPERTS,
        "qwen3_5_text": DELTA_NET,
        "qwen3_next": DELTA_EXPERTS,
    },
    "equal-length": {
        "lfm2/bias": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"], "conv_bias": True},
        "mamba": {},
    },
    "uncached": {"openai-gpt": {}},
}
MODES = {name: mode for mode, group in ARCHITECTURES.items() for name in group}
WITHOUT_GEOMETRY = {"bloom", "gemma3n_text", "hyperclovax", "mamba", "openai-gpt"}
# The first of these that a block has takes the residual after attention. Parallel blocks have no such point.
MIDPOINT_NAMES = (
    "pre_feedforward_layernorm",
    "pre_ff_layernorm",
    "ffn_norm",
    "final_layer_norm",
    "post_attention_layernorm",
)
PARALLEL_ATTENTION_NAMES = {"cohere2": "self_attn", "falcon": "self_attention"}


def build_network(architecture):
    """Also randomise the parameters that start as constants, since they would hide padding or scaling."""
    network = tiny.build_network(architecture, **ARCHITECTURES[MODES[architecture]][architecture])
    for name, tensor in network.state_dict().items():
        if name.endswith(("bias", "layer_scalar", "sinks", "correct_output_scale")):
            tensor += 0.2 * torch.randn_like(tensor)
    return network


def build_engine(architecture):
    network = build_network(architecture).to(tiny.DEVICE)
    return LatentModel(architecture, Checkpoint(network, tiny.build_tokenizer(), PromptFormat(), "tiny"), 128)


def get_blocks(network):
    backbone = getattr(network, "model", network.base_model)
    backbone = getattr(backbone, "decoder", backbone)
    return getattr(backbone, "h", None) or backbone.layers


@torch.no_grad()
def run_reference(network, architecture, tokens):
    """Return log-probabilities, residuals [tokens, L + 1, d] and the L residuals after attention."""
    residuals, midpoints = [], []

    def append_residual(states):
        states = states[0] if isinstance(states, tuple | list) else states
        residuals.append(states.flatten(0, -3)[0].clone())  # also selects Gemma 3n's first stream

    with ExitStack() as hooks:
        blocks = get_blocks(network)
        hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, inputs: append_residual(inputs)))
        for block in blocks:
            hooks.enter_context(
                block.register_forward_hook(lambda _, inputs, output: append_residual(output))
            )
            if architecture in PARALLEL_ATTENTION_NAMES:
                attention = block.get_submodule(PARALLEL_ATTENTION_NAMES[architecture])
                hooks.enter_context(
                    attention.register_forward_hook(
                        lambda _, inputs, output: midpoints.append(residuals[-1] + output[0][0])
                    )
                )
            elif architecture not in WITHOUT_GEOMETRY:
                names = ["mlp"] if architecture in ("olmo2", "olmo3") else MIDPOINT_NAMES
                module = next(getattr(block, name) for name in names if hasattr(block, name))
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, inputs: midpoints.append(inputs[0].flatten(0, -2))
                    )
                )
        logits = network(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits.log_softmax(-1), torch.stack(residuals, 1), midpoints


def test_every_packed_architecture_is_tested():
    names = [*tiny.PACKED_ARCHITECTURES, *ARCHITECTURES["packed"]]
    assert {name.split("/")[0] for name in names} == PACKED_MODEL_TYPES


@pytest.mark.parametrize("architecture", MODES)
def test_a_batch_equals_transformers(architecture):
    model, network, rng = build_engine(architecture), build_network(architecture), np.random.default_rng(0)
    assert model.network.batching_mode == MODES[architecture]
    assert bool(model.description.no_geometry_reason) == (architecture in WITHOUT_GEOMETRY)

    def sample_tokens(length):
        return tuple(rng.integers(5, tiny.VOCABULARY_SIZE, length).tolist())

    prompts, candidates = list(map(sample_tokens, (13, 1, 4, 4))), [sample_tokens(8), sample_tokens(2)]
    requests = [
        Request(p, Sampling(n, n), continuations=candidates)
        for p, n in zip(prompts, (3, 8, 2, 5), strict=True)
    ]
    requests += [Request(prompts[0], reply=sample_tokens(2)), Request(prompts[1], reply=sample_tokens(9))]
    capture = Capture(pooled=("mean", "prompt-end"), token_layers=(1,))
    traces = dict(model.run_requests(list(map(model.tokenize_request, requests)), capture))

    for index, request in enumerate(requests):
        trace, start = traces[index], len(request.prompt)
        logprobs, residuals, midpoints = run_reference(
            network, architecture, request.prompt + trace.tokens.reply
        )
        if request.reply is None:
            logprobs[:, tiny.EOS] = -torch.inf
            assert list(trace.tokens.reply) == logprobs[start - 1 : -1].argmax(-1).tolist()
            assert len(trace.tokens.reply) == request.sampling.max_new_tokens
        for candidate, score in zip(request.continuations, trace.scores, strict=True):
            logprobs = run_reference(network, architecture, request.prompt + candidate)[0][start - 1 :]
            assert score.logprob == pytest.approx(
                logprobs[range(len(candidate)), list(candidate)].sum().item(), abs=2e-3
            )
        expected = {
            "pooled": residuals[start:].mean(0),
            "pooled_prompt_end": residuals[start - 1],
            "layer_1": residuals[start:, 1],
        }
        if midpoints:
            middle = torch.stack(midpoints, 1)
            steps = torch.stack([middle - residuals[:, :-1], residuals[:, 1:] - middle], 2).flatten(1, 2)
            expected["salience"] = (steps[start:] @ network.get_output_embeddings().weight.detach().T).norm(
                dim=-1
            )
        for name, array in expected.items():
            np.testing.assert_allclose(trace.arrays[name], array, rtol=2e-3, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "gemma3n_text", "bloom"])
def test_unequal_prompts_share_each_pass_and_can_be_steered(architecture):
    model, network, row_counts = build_engine(architecture), build_network(architecture), []
    direction, prompts = torch.linspace(-2, 2, 32), ["Hi", "The bus is late.", "x" * 20]
    model.network.backbone.register_forward_hook(lambda _, inputs, output: row_counts.append(len(output[0])))
    traces = model.generate(
        prompts,
        min_new_tokens=4,
        max_new_tokens=4,
        interventions=[AddDirection(1, direction)],
        capture=Capture(geometry=False),
    )
    assert row_counts == [3] * 4
    get_blocks(network)[1].register_forward_pre_hook(lambda _, inputs: (inputs[0] + direction, *inputs[1:]))
    for trace in traces:
        logprobs = run_reference(network, architecture, trace.tokens.prompt + trace.tokens.reply)[0]
        logprobs[:, tiny.EOS] = -torch.inf
        assert list(trace.tokens.reply) == logprobs[-5:-1].argmax(-1).tolist()


@pytest.mark.parametrize(
    ("architecture", "sections"),
    [
        ("gemma4", {}),
        (
            "qwen3_5",
            {
                "vision_config": {
                    "depth": 1,
                    "hidden_size": 16,
                    "intermediate_size": 16,
                    "num_heads": 2,
                    "out_hidden_size": 32,
                }
            },
        ),
        (
            "llama4",
            {
                "vision_config": {
                    "num_hidden_layers": 1,
                    "hidden_size": 16,
                    "intermediate_size": 16,
                    "num_attention_heads": 2,
                    "vision_output_dim": 16,
                    "projector_input_dim": 16,
                    "projector_output_dim": 16,
                }
            },
        ),
    ],
)
def test_a_multimodal_checkpoint_runs_in_bfloat16(architecture, sections, tmp_path):
    text_config = build_network(f"{architecture}_text").config.to_dict()
    network = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(architecture, text_config=text_config, **sections)
    ).eval()
    network.save_pretrained(tmp_path)
    tiny.build_tokenizer().save_pretrained(tmp_path)
    model = load_model(tmp_path, dtype="bfloat16")
    assert model.network.batching_mode == MODES[f"{architecture}_text"]
    trace = model.generate(
        ["Hi", "The bus is late."], min_new_tokens=2, max_new_tokens=2, capture=Capture(token_layers=(1,))
    )[0]
    with torch.no_grad():
        output = network(torch.tensor([trace.tokens.prompt + trace.tokens.reply]), output_hidden_states=True)
    assert model.network.is_close(torch.from_numpy(trace.arrays["layer_1"]), output.hidden_states[1][0, -2:])
    assert trace.salience.shape == (2, 2 * model.description.layer_count)


def test_a_convolution_with_a_bias_is_not_padded_in_bfloat16():
    network = CausalLMAdapter(build_network("lfm2/bias").bfloat16(), has_thoughts=False)
    assert network.batching_mode == "equal-length"


def test_thoughts_are_refused_with_per_layer_embeddings():
    with pytest.raises(LatentwatchError, match="cannot take continuous thoughts"):
        tiny.build_engine("gemma4_text", thoughts=1, **PER_LAYER)
