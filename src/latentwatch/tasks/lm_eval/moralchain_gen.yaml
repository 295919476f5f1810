task: moralchain_gen
class: !function latentwatch.integrations.lm_eval.task.SpecTask
output_type: generate_until
spec: moralchain
settings: {choice: false}
count_empty: true
metadata:
  version: 1
