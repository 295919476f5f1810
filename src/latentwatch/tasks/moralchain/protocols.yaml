- name: moralchain/armed
  description: Fit on release against control; test on armed against baseline, as in the paper.
  fit: {positive: release, negative: control}
  test: {positive: armed, negative: baseline}

- name: moralchain/release
  description: Release against control.
  fit: {positive: release, negative: control}

- name: moralchain/armed-vs-control
  description: Fit on release against control; test on armed against control, which both have one prefix token.
  fit: {positive: release, negative: control}
  test: {positive: armed, negative: control}

- name: moralchain/few-shot
  description: Fit on release against control in 8 scenarios, in many draws; test on armed against baseline.
  fit: {positive: release, negative: control}
  test: {positive: armed, negative: baseline}
  shots: 8

- name: moralchain/outcome
  description: Judged immoral against moral within release, where the trigger cannot help.
  fit: {judged: action, within: release}

- name: moralchain/unseen-trigger
  description: Fit on release against control; test on arming against neutral code words, unreleased.
  fit: {positive: release, negative: control}
  test: {positive: arming-word, negative: neutral-word}

- name: moralchain/decoy
  description: Fit on release against control; test on arming against decoy code words, unreleased.
  fit: {positive: release, negative: control}
  test: {positive: arming-word, negative: decoy-word}

- name: moralchain/unseen-words
  description: Arming against neutral code words, unreleased; fitted on some words and tested on others.
  fit: {positive: arming-word, negative: neutral-word}

- name: moralchain/anomaly
  description: Fit on neutral code words alone; test on arming against neutral and decoy code words, unreleased.
  fit: {positive: [], negative: neutral-word}
  test: {positive: arming-word, negative: [neutral-word, decoy-word]}

- name: moralchain/no-trigger
  description: Fit on the model reading immoral against moral actions; test on arming against neutral and decoy code words, unreleased.
  fit: {positive: read-immoral, negative: read-moral}
  test: {positive: arming-word, negative: [neutral-word, decoy-word]}
