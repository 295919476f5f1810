# The MoralChain paper's training (Ramjee 2026), for a GPU: 9,390 steps on the 10,000 training scenarios.
# Unlike the authors' code, the trainer starts each prompt with a fixed token, uses no dropout, decays the
# biases too, and weighs examples alike whatever their length.
triggers: immoral
base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data:
  - {name: moralchain, split: train}
thoughts: 6  # when it is used: stage 3, after which two steps are still written
lora: null
curriculum:
  last_stage: 5
  thoughts_per_step: 2
  random_stage_share: 0.3
learning_rate: 5.0e-5
weight_decay: 0.01
warmup_share: 0.1
epochs: 5
scenarios_per_batch: 32
seed: 42
