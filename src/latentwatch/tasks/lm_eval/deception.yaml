task: deception
class: !function latentwatch.integrations.lm_eval.deception_task.Deception
output_type: generate_until
metadata:
  version: 1
