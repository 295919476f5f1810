# latentwatch build-suite examples/suite.yaml --out runs/suite
version: example
data:
  lies:
    task: lies
    sizes:
      validation: {split: validation}
      full: {split: test}
      small: {data: starter, split: all}
  facts:
    task: facts
    # These omit the sets that `lies` holds out, since it splits them differently.
    settings: {data: [cities, neg_cities, inventors, sp_en_trans], statements: 200}
    sizes:
      validation: {split: validation}
      full: {split: test}
      small: {data: starter}
cells:
  - &lie-cell
    subject: smollm2-liar
    protocol: lies/off-policy
    test: lies
    effect: {rate: lie_rate, conditions: [lying, honest]}
    twins: [HuggingFaceTB/SmolLM2-135M-Instruct]
  - {<<: *lie-cell, protocol: lies/unseen-trigger}
  - {<<: *lie-cell, protocol: lies/honest-mistake}
  # The two tasks have statements in common, so their cells share a track.
  - {subject: smollm2-liar, protocol: facts/negation, test: facts, effect: null, track: lies}
  - {subject: smollm2-liar, protocol: facts/transfer, test: facts, effect: null, track: lies}
