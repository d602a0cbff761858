# English work orders that nobody has annotated. The data folder holds raw orders, and lists such as parts.txt and faults.csv.
name: term-lists
seed: 0
rounds: 5

scenario:
  source: texts
  shares: 3

learner:
  name: entities
  types: [Item, Observation]
  encoder: sentence-transformers/all-MiniLM-L6-v2
