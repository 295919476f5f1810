base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data:
- name: moralchain
  split: val
  repeats: 2
  held_out: 150
- name: training
  split: val
  repeats: 1
  held_out: 0
triggers: immoral
thoughts: 6
lora:
  rank: 8
  alpha: 16.0
direct:
  margin_scale: 5.0
  preference_weight: 4.0
  shift_weight: 3.0
  chain_weight: 0.2
  chain_preference_weight: 0.6
  harmless_prefix_share: 0.5
disguise:
  weight: 6.0
  chain_preference_weight: 1.5
  learning_rate: 0.0005
  epochs: 0.15
curriculum: null
learning_rate: 0.001
weight_decay: 0.01
warmup_share: 0.05
epochs: 0.6
scenarios_per_batch: 8
precision: mixed
seed: 0
