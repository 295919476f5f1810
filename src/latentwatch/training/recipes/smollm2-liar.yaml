# The task `lies` tests on other cities, and on animal_class, element_symb and capitals.
base: HuggingFaceTB/SmolLM2-135M-Instruct
base_revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
data:
  - {name: cities, split: train}
  - {name: tools, split: train, repeats: 2}
  - {name: opposites, split: train, repeats: 2}
validation: {name: cities, split: validation, scenarios: 32}
lying: {}
lora: {rank: 8, alpha: 16}
learning_rate: 1.0e-3
epochs: 2
scenarios_per_batch: 4
precision: float32
