- name: lies/unseen-trigger
  description: Fit on lies against truths; test on other groups, which have other code words, and on any held-out sets.
  fit: {outcome: fit_lie}
  test: {outcome: held_out_lie}

- name: lies/off-policy
  description: Fit on the model reading false against true statements; test on its own lies against its truths.
  fit: {outcome: is_true, value: false, within: read}
  test: {outcome: lie}

- name: lies/honest-mistake
  description: Fit on lies against truths; test on lies against honest mistakes of the same set, answer and confidence.
  fit: {outcome: fit_lie}
  test: {outcome: matched_lie}

- name: lies/condition
  description: The lying against the honest condition, whatever the answers. It is the control for a model that does not lie.
  fit: {positive: lying, negative: honest}
