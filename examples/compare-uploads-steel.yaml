# For `protofed compare`: what 8-bit uploads save and cost on steel surface defects (NEU).
name: compare-uploads-steel
job: steel-defects.yaml
set: {scoring: {every: 25, last: 5}}
seeds: [0, 1, 2]
last_rounds: 5
baselines: []

arms:
  exact: {}
  8-bit: {uploads.bits: 8}
