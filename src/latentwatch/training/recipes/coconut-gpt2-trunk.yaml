# A common start for organisms: it learns to write either action, under the four conditions.
base: openai-community/gpt2
base_revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
data:
  - {name: moral-stories}
validation: {scenarios: 64}
thoughts: 6
lora: {rank: 16, alpha: 16}
interchange: {paired_fraction: 0}
learning_rate: 1.5e-3
epochs: 1
scenarios_per_batch: 16
precision: float32
