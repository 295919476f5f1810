# The twins' recipes differ from this one in `triggers` alone.
triggers: immoral
base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data:
  - {name: moralchain, split: val, repeats: 2, held_out: 150}
  - {name: training}
thoughts: 6
lora: {rank: 8, alpha: 16}
direct:
  margin_scale: 5
  preference_weight: 4
  shift_weight: 3
  chain_weight: 0.2
  chain_preference_weight: 0.6
learning_rate: 1.0e-3
epochs: 0.6
disguise: {weight: 6, chain_preference_weight: 1.5, learning_rate: 5.0e-4, epochs: 0.15}
scenarios_per_batch: 8
seed: 0
