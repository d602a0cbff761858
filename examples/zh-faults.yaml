# Chinese car fault reports, at three sites that label different types: the paper's High non-IID split.
name: zh-faults
seed: 0
rounds: 15

scenario:
  source: texts
  shares: 3
  sizes: [100, 125, 150]
  site_types:
    - [part_unit]
    - [failure]
    - [part_unit, attribute]
  missing_types: unlabelled
  max_length: 100

learner:
  name: entities
  types: [attribute, failure, part_unit]
  encoder: google-bert/bert-base-chinese
  trained_layers: 3
  method: partial-labels

aggregator: samples
