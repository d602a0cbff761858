# For `protofed compare`: CIFAR-10 in four stages, after each of which its classes never come back.
name: compare-cifar10-strict
job: cifar10.yaml
set:
  rounds: 40
  scenario: {stream: strict, pool: common}
  scoring.every: 10
  learner.encoder.mixed_precision: true
seeds: [0]
last_rounds: 5
headline: local_accuracy
baselines: []

arms:
  fcil-cofpo: {learner.recipe: paper}
  anchored: {learner.recipe: anchored}
