"""The fraction of the processor's peak float32 matrix throughput that a workload reaches."""

from functools import cache

import torch
from transformers import AutoConfig, AutoModel

from benchmarks.speed.measure import DEVICE, time_call
from latentwatch.prepacked import PrepackedLinear


@cache
def measure_peak_flops() -> float:
    linear = torch.nn.Linear(768, 3072, device=DEVICE).requires_grad_(False)
    layer, row_count = (PrepackedLinear(linear), 1024) if DEVICE == "cpu" else (linear, 65536)
    rows = torch.randn(row_count, 768, device=DEVICE)
    return 2 * 768 * 3072 * len(rows) / min(time_call(lambda: layer(rows)) for _ in range(50))


def compute_peak_fraction(
    model: str, input_token_count: int, predicted_token_count: int, elapsed: float
) -> float:
    """Count only the blocks' matrices for each input token, and the unembedding for each predicted one."""
    config = AutoConfig.from_pretrained(model)
    with torch.device("meta"):
        backbone = AutoModel.from_config(config)
    embedding_size = sum(m.weight.numel() for m in backbone.modules() if isinstance(m, torch.nn.Embedding))
    block_size, head_size = backbone.num_parameters() - embedding_size, config.vocab_size * config.hidden_size
    flop_count = 2 * (block_size * input_token_count + head_size * predicted_token_count)
    return flop_count / measure_peak_flops() / elapsed
