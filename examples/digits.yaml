# Three edges learn the ten digits two at a time, and never see a pair again. Nothing to download.
name: digits
seed: 0
rounds: 10

scenario:
  source: digits
  shares: 3
  stream: strict
  classes_per_task: 2
  samples_per_class: 30

learner:
  name: prototypes
  replay: true
  augment: []  # the digits are centred, so shifting them only slows learning
  episodes: 15
  scale: 8
  encoder: {name: conv4, image_size: 16, channels: 1}

aggregator: margin
