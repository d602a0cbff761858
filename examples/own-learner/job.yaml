# Three edges learn the bundled digits with the learner in this folder. Nothing to download.
name: own-learner
rounds: 8

scenario:
  source: digits
  classes_per_task: 5

learner:
  name: linear
  min_samples: 5

aggregator: samples
