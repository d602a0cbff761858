# Chinese work orders with FedAmend's six types. The bundled texts are few and model-labelled: a demo, not a benchmark.
name: work-orders
seed: 0
rounds: 8

scenario:
  source: work-orders
  shares: 3
  proportions: [100, 125, 150]
  site_types:
    - [DEVICE, OPERATION]
    - [DEVICE, FAULT, UNNORMAL]
    - [DEVICE, OPERATION, NORMAL, ATTRIBUTE]

learner:
  name: entities
  types: [DEVICE, OPERATION, FAULT, NORMAL, UNNORMAL, ATTRIBUTE]
  encoder: google-bert/bert-base-chinese
  epochs: 2

aggregator: samples
