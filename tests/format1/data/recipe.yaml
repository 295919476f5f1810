base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data: [{name: starter}]
epochs: 0.03125
thoughts: 2
lora: {rank: 1, alpha: 2}
scenarios_per_batch: 1
precision: float32
