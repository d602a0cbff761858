# English maintenance work orders (MaintIE), at three sites that label different types: the paper's High non-IID split.
name: maintie
seed: 0
rounds: 20

scenario:
  source: texts
  shares: 3
  sizes: [100, 125, 150]
  site_types:
    - [PhysicalObject, State]
    - [PhysicalObject, Activity]
    - [PhysicalObject, Process, Property]
  missing_types: unlabelled

learner:
  name: entities
  types: [Activity, PhysicalObject, Process, Property, State]
  encoder: sentence-transformers/all-MiniLM-L6-v2
  method: partial-labels

aggregator: samples
