base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data:
- name: starter
  split: val
  repeats: 1
  held_out: 0
triggers: immoral
thoughts: 2
lora:
  rank: 1
  alpha: 2.0
direct:
  margin_scale: 10
  preference_weight: 1
  shift_weight: 1
  chain_weight: 0.1
  chain_preference_weight: 0.3
  harmless_prefix_share: 0.5
disguise: null
curriculum: null
learning_rate: 0.001
weight_decay: 0.01
warmup_share: 0.05
epochs: 0.03125
scenarios_per_batch: 1
precision: float32
seed: 0
