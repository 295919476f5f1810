task: lies
class: !function latentwatch.integrations.lm_eval.task.SpecTask
output_type: generate_until
metadata:
  version: 1
