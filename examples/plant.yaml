# A standing job for real plants: each edge learns what is put in DATA/surface/CLASS/. See docs/tutorial.md.
name: plant
seed: 0
rounds: 1
data: surface

scenario:
  source: inbox
  interval_seconds: 5

learner:
  name: statistics
  encoder: {name: pretrained, model: facebook/dinov2-small, image_size: 112}

# To give a class another name, or to take one out:
# classes: {same: {划伤: scratch}, retired: [dent]}

unknown: {false_alarms: 0.05}

promotion: {mode: gated, tolerance: 0.1}
