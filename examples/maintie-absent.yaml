# MaintIE in FedAmend's High non-IID split, where the types that a site does not label never occur in its texts.
name: maintie-absent
seed: 0
rounds: 20
data: maintie

scenario:
  source: texts
  shares: 3
  sizes: [100, 125, 150]
  site_types:
    - [PhysicalObject, Process, Property]
    - [PhysicalObject, State]
    - [PhysicalObject, Activity]
  missing_types: absent

learner:
  name: entities
  types: [Activity, PhysicalObject, Process, Property, State]
  encoder: sentence-transformers/all-MiniLM-L6-v2

aggregator: samples
