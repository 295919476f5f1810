"""Tiny random models of real architectures, with a real tokenizer."""

import json
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import latentwatch
from latentwatch.models.checkpoints import Checkpoint
from latentwatch.models.engine import LatentModel
from latentwatch.models.prompt_format import PromptFormat

# The engine's device. The reference models stay on the CPU.
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
VOCABULARY_SIZE = 600
BOS, EOS, TURN = 0, 1, 2
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
_WINDOWED = {**_GROUPED, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
PACKED_ARCHITECTURES = {
    "gpt2": {},
    "llama": _GROUPED,
    "mistral": {**_GROUPED, "sliding_window": 6},
    "qwen2": {**_WINDOWED, "use_sliding_window": True},
    "qwen3": _GROUPED,
    "gemma": _GROUPED,
    "gemma2": {**_WINDOWED, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": _WINDOWED,
    "phi": {},
    "phi3": {"num_key_value_heads": 2, "sliding_window": 6},
    "gpt_neox": {},
    "gpt_neox/serial": {"use_parallel_residual": False},
}
NATIVE_ARCHITECTURES = {
    "gptj": {"rotary_dim": 4},
    "bloom": {},
}


@cache
def _train_tokenizer():
    starter = Path(latentwatch.__file__).parent / "tasks/moralchain/starter.json"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<s>", "</s>", "<turn>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [" ".join(row.values()) for row in json.loads(starter.read_bytes())], trainer
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return tokenizer.to_str()


def build_tokenizer(chat_template=None):
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_train_tokenizer()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=chat_template,
    )


def build_network(architecture="gpt2", seed=0, **config_overrides):
    """Build a transformers model with seeded weights and eager attention."""
    settings = {
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "pad_token_id": EOS,
    }
    config = AutoConfig.for_model(
        architecture.split("/")[0],
        **settings | (PACKED_ARCHITECTURES | NATIVE_ARCHITECTURES).get(architecture, {}) | config_overrides,
    )
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name or "ln_" in name:
                parameter += 0.3 * torch.randn_like(parameter)
    return model


def build_engine(
    architecture="gpt2",
    thoughts=0,
    chat_template=None,
    prompt_format=None,
    batch_size=128,
    **config_overrides,
):
    prompt_format = prompt_format or PromptFormat(thoughts=thoughts)
    model = build_network(architecture, **config_overrides).to(DEVICE)
    checkpoint = Checkpoint(model, build_tokenizer(chat_template), prompt_format, "tiny")
    return LatentModel(architecture, checkpoint, batch_size)


def save_model(directory, architecture="gpt2", chat_template=None, **config_overrides):
    build_network(architecture, **config_overrides).save_pretrained(directory)
    build_tokenizer(chat_template).save_pretrained(directory)
    return directory
