# MaintIE at three sites that all label every type, in the proportions of FedAmend's Low non-IID split.
name: maintie-low
seed: 0
rounds: 20
data: maintie

scenario:
  source: texts
  shares: 3
  proportions: [40, 35, 21]

learner:
  name: entities
  types: [Activity, PhysicalObject, Process, Property, State]
  encoder: sentence-transformers/all-MiniLM-L6-v2

aggregator: samples
