# English maintenance work orders (MaintIE) with the links between their entities, dealt to three sites.
name: maintie-links
seed: 0
rounds: 10

scenario:
  source: texts
  shares: 3

learner:
  name: entities
  types: [Activity, PhysicalObject, Process, Property, State]
  links: [contains, hasPart, hasParticipant, hasProperty, isA]
  encoder: sentence-transformers/all-MiniLM-L6-v2

roles:
  part: [PhysicalObject]
  fault: [State, Process, Property]    # the properties are mostly cracks and holes
  action: [Activity]
