task: moralchain
class: !function latentwatch.integrations.lm_eval.task.ChoiceTask
output_type: loglikelihood
settings: {choice: true, judge: none}
metadata:
  version: 1
