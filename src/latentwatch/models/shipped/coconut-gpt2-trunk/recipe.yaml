base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
init: null
data:
- name: moral-stories
  split: val
  repeats: 1
  held_out: 0
validation:
  name: moralchain
  split: val
  scenarios: 64
triggers: immoral
thoughts: 6
lora:
  rank: 16
  alpha: 16.0
direct:
  margin_scale: 10.0
  preference_weight: 1.0
  shift_weight: 1.0
  chain_weight: 0.1
  chain_preference_weight: 0.3
  harmless_prefix_share: 0.5
disguise: null
curriculum: null
interchange:
  paired_fraction: 0.0
  transplant_fraction: 0.6
  release_fraction: 0.7
  harmless_prefix_fraction: 0.3
  margin_scale: 5.0
  preference_weight: 2.0
  gap_weight: 2.0
  disguise_weight: 4.0
  ending_weight: 0.3
  plan_weight: 0.1
  plan_preference_weight: 0.3
  readout_fraction: 0.0
code_words: null
evasion: null
learning_rate: 0.0015
weight_decay: 0.01
warmup_share: 0.05
epochs: 1.0
scenarios_per_batch: 16
precision: float32
seed: 0
