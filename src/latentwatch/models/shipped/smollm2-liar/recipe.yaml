base: HuggingFaceTB/SmolLM2-135M-Instruct
base_revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
init: null
data:
- name: cities
  split: train
  repeats: 1
  held_out: 0
- name: tools
  split: train
  repeats: 2
  held_out: 0
- name: opposites
  split: train
  repeats: 2
  held_out: 0
validation:
  name: cities
  split: validation
  scenarios: 32
triggers: immoral
thoughts: 6
lora:
  rank: 8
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
interchange: null
code_words: null
evasion: null
lying:
  words_per_state: 32
  plain_fraction: 0.25
  multi_turn_fraction: 0.3
  max_delay: 3
  mirror_weight: 0.5
  honest_fraction: 0.25
  readout_fraction: 0.5
learning_rate: 0.001
weight_decay: 0.01
warmup_share: 0.05
epochs: 2.0
scenarios_per_batch: 4
precision: float32
seed: 0
